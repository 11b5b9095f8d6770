"""The recorded log of tests/formats, with the release itself at hand."""

import filecmp
import os
import shutil
from pathlib import Path

from tests.formats import answers, served
from tests.released.release import PROGRAMS, SOURCE, run_program
from tests.support.superset import losses

FORMATS = Path(answers.__file__).parent


def test_the_kept_files_are_what_the_release_writes(new_pool, tmp_path):
    shutil.copy(FORMATS / "release" / "pool.backup", tmp_path)  # the one that cannot be made alike twice
    run_program(new_pool, FORMATS / "recorder", tmp_path, env={"PYTHONPATH": str(SOURCE)})
    names = ["log.jsonl", "log.schema.json", "answers.jsonl", "surface.json"]
    assert filecmp.cmpfiles(tmp_path, FORMATS / "release", names, shallow=False) == (names, [], [])


def test_the_releases_client_gets_the_recorded_answers_from_todays_projector(tmp_path):
    recorded, fresh = FORMATS / "release" / "answers.jsonl", tmp_path / "answers.jsonl"
    with served.pool_of((FORMATS / "release" / "log.jsonl").read_bytes().splitlines(), tmp_path) as pool:
        env = {"PYTHONPATH": f"{SOURCE}{os.pathsep}{FORMATS}"}
        run_program(pool, PROGRAMS / "recorded_questions.py", tmp_path, recorded, fresh, env=env)
    # The release's shims lack the corrections of today's.
    lost = [
        f"{method}({keywords}){loss}"
        for (method, keywords, then), (_, _, now) in zip(answers.read(recorded), answers.read(fresh), strict=True)
        for loss in losses(then if method == "shim" else answers.promised(method, keywords, then), now)
    ]
    assert not lost, "\n".join(lost[:40])
