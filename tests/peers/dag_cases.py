"""The DAG files that run both under the real DAGMan and here, and what counts as the same outcome.

A file's comments say how often it is submitted, and which of its jobs may run in any order. An outcome is, for each
submit, the DAG's exit code and what `step.sh` has noted.
"""

import json
import re
import shutil
from contextlib import chdir
from itertools import groupby
from pathlib import Path

from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.submitting import Submitter
from jobtrail.events.profile import find_profile
from jobtrail.events.queries import SummaryPage, SummaryQuery
from jobtrail.events.selector import Selector
from jobtrail.jobfiles import dagman
from tests.support.waiting import PATIENCE_S, wait_until_async

FOLDER = Path(__file__).with_name("dags")
RECORDED = Path(__file__).with_name("dagman.json")
CASES = sorted(path.name for path in FOLDER.glob("*.dag"))


def recorded():
    return json.loads(RECORDED.read_text())


def submits(case):
    found = re.search(r"^# Submits: (\d+)", (FOLDER / case).read_text(), re.MULTILINE)
    return int(found[1]) if found else 1


def outcome(case, exit_code, trace):
    """Lines that follow each other and may be in any order are sorted."""
    sets = re.findall(r"^# In any order: (.*)", (FOLDER / case).read_text(), re.MULTILINE)
    set_of = {f"[{label}": labels for labels in sets for label in labels.split()}
    stretches = groupby(trace, lambda line: set_of.get(line.partition("]")[0]))
    ran = [line for labels, lines in stretches for line in (sorted(lines) if labels else lines)]
    return {"exit_code": exit_code, "ran": ran}


async def run_here(pool, case):
    folder = shutil.copytree(FOLDER, pool.work / case)
    outcomes, seen = [], 0
    async with Link(find_profile(pool.profile_path), PATIENCE_S).opened() as link:
        for _ in range(submits(case)):
            with chdir(folder):
                draft = draft_file(dagman.read(case))
            exit_code = await _exit_code(link, (await Submitter(link).submit(draft)).id)
            trace = (folder / "trace").read_text().splitlines()
            outcomes.append(outcome(case, exit_code, trace[seen:]))
            seen = len(trace)
    return outcomes


async def _exit_code(link, submission):
    async def ended():
        [row] = (await link.ask(SummaryQuery(Selector((str(submission),))), SummaryPage)).rows
        return row.dag.exit_code is not None and row.dag

    return (await wait_until_async(ended)).exit_code
