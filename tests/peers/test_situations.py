"""The same command lines on the real schedulers and here. With RECORD=1, their answers replace the recorded ones."""

import os

import pytest

from tests.peers.lookalike import lookalike
from tests.peers.scripts import NAMES, Script

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    with lookalike(tmp_path_factory.mktemp("pool")) as env:
        yield env


@pytest.mark.parametrize("name", NAMES)
def test_the_peer_answers_as_recorded_and_so_do_we(name, env):
    script = Script(name)
    version, theirs = script.play_on_peer()
    if os.environ.get("RECORD"):
        script.record(version, theirs)
    if surprises := script.surprises(theirs, script.play_here(env)):
        pytest.fail(surprises, pytrace=False)
    assert theirs == script.recorded()
