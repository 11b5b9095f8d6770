"""Every name, parameter, field, default, flag and entry point of the release is still there."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SURFACE = HERE / "release" / "surface.json"
ENTRY_POINTS = [line.split() for line in (HERE / "release" / "entry-points.txt").read_text().splitlines()[1:]]


def python(*arguments, cwd=None):
    done = subprocess.run([sys.executable, "-P", *arguments], cwd=cwd, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


def breaks(then, now):
    for name, facts in then.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        yield from (f"{name} lost `{fact}`" for fact in facts if fact not in now[name] and fact[:6] != "needs ")
        yield from (f"{name} now {fact}" for fact in now[name] if fact not in facts and fact[:6] == "needs ")


def test_nothing_is_gone_and_nothing_more_is_required():
    found = list(breaks(json.loads(SURFACE.read_bytes()), json.loads(python(HERE / "surface.py", SURFACE))))
    assert not found, "\n".join(found)


def test_a_break_would_show_and_an_addition_would_not():
    then = {"gone": [], "hold": ["needs jobs", "stop = true"]}
    now = {"new": ["needs name"], "hold": ["jobs = null", "stop = false", "needs reason"]}
    assert list(breaks(then, now)) == ["gone is gone", "hold lost `stop = true`", "hold now needs reason"]


@pytest.mark.parametrize("line", ENTRY_POINTS, ids=lambda line: line[0])
def test_an_entry_point_runs(line, tmp_path):
    *command, word = line
    assert word in python("-m", *command, cwd=tmp_path)
