"""A job can put anything in place of the records of its steps."""

import os

import msgspec

from jobtrail import step_records
from jobtrail.events.workers import StepRecord
from jobtrail.steps.records import Record
from jobtrail.streams.messages import Exit


def test_each_step_has_its_last_line_and_the_rest_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBTRAIL_SCRATCH", str(tmp_path))
    Record(0, "a\tb", ["n1", "n1", "n2"], 6).end([Exit(0), Exit(-9)])
    with (tmp_path / step_records.STEP_RECORDS).open("ab") as file:
        file.write(b"\xff\n1\t2\n" + b"\t".join([b"9" * 30] * 9) + b"\n")
    Record(1, "cut short", ["n1"], 1)
    killed, cut = msgspec.convert(step_records.read(str(tmp_path), os.getuid()), list[StepRecord])
    assert (killed.name, killed.exit_code, killed.signal, killed.tasks, killed.nodes) == ("a?b", 137, 9, 3, "n[1-2]")
    assert (cut.name, cut.run_us, cut.exit_code) == ("cut short", None, None)
    assert step_records.read(str(tmp_path), os.getuid() + 1) == []


def test_a_fifo_or_a_link_is_not_read(tmp_path):
    (tmp_path / "real").write_text("0\t1\t1\t0\t-1\t1\t1\tx\tn1\n")
    path = tmp_path / step_records.STEP_RECORDS
    path.symlink_to("real")
    assert step_records.read(str(tmp_path), os.getuid()) == []
    path.unlink()
    os.mkfifo(path)
    assert step_records.read(str(tmp_path), os.getuid()) == []
