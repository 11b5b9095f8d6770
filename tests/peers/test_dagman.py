"""The same DAG files under the real DAGMan and here. With RECORD=1, its answers replace the recorded ones."""

import json
import os

import pytest

from tests.peers import dag_cases, real_dagman
from tests.peers.dag_cases import CASES

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def real():
    version, results = real_dagman.run(dag_cases.FOLDER, {case: dag_cases.submits(case) for case in CASES})
    outcomes = {case: [dag_cases.outcome(case, *result) for result in results[case]] for case in CASES}
    if os.environ.get("RECORD"):
        dag_cases.RECORDED.write_text(json.dumps({"htcondor": version, "outcomes": outcomes}, indent=1) + "\n")
    return outcomes


def test_the_recorded_answers_are_the_real_ones(real):
    assert dag_cases.recorded()["outcomes"] == real


@pytest.mark.parametrize("case", CASES)
async def test_the_same_runs_here(real, shared_pool, case):
    assert await dag_cases.run_here(shared_pool, case) == real[case]
