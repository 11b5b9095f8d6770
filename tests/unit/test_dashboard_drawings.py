"""Where the dashboard puts a DAG's steps, amounts and a job's phases, and how much of a file it reads."""

import os

import pytest

from jobtrail.events import dags
from jobtrail.events.ids import Position, Span
from jobtrail.events.queries import HistoryEntry, JobRun
from jobtrail.events.spec import Sweep
from jobtrail.web import dag_drawing, dag_steps, output, plots, timeline


def steps_of(*jobs):
    """Each job is its step's row, and may go on with its state and its role."""
    steps = {}
    for index, (name, after, before, *rest) in enumerate(jobs):
        state, role = [*rest, *("pending", "job")[len(rest) :]]
        sweep = Sweep(dags.COLUMNS, [dags.StepRow(name, after, before).texts()])
        run = JobRun(Span(1, index, index), state, "ana", 0, 0, 0, sweep=sweep)
        dag_steps.add_jobs(steps, run, dags.StepTerms(role, is_final=name == "final"))
    return steps


def drawing_of(*jobs):
    return dag_drawing.drawn(dag_steps.in_levels(steps_of(*jobs).values()))


def name(box):
    return box.steps[0].row.name if len(box.steps) == 1 else len(box.steps)


def test_a_step_stands_after_its_deepest_parent_and_no_arrow_runs_behind_a_box():
    drawing = drawing_of(("final", (), ()), ("c", (1, 2), ()), ("b", (1,), (2,)), ("a", (9,), (1,)))
    assert [(name(box), box.column, box.line) for box in drawing.boxes] == [
        ("a", 0, 0), ("b", 1, 0), ("c", 2, 0), ("final", 3, 0),
    ]  # fmt: skip
    paths = {name(parent) + name(child): drawing.path(parent, child) for parent, child in drawing.arrows}
    assert sorted(paths) == ["ab", "ac", "bc"]
    assert int(paths["ac"].partition("H")[0].split()[-1]) > dag_drawing.BOX_HEIGHT


def test_a_crowded_level_keeps_a_box_for_what_went_wrong():
    middle = [(f"s{n}", (0,), (1,), "failed" if n == 777 else "completed") for n in range(1000)]
    drawing = drawing_of(("first", (), (0,), "completed"), *middle, ("last", (1,), ()))
    assert list(map(name, drawing.boxes)) == ["first", "s777", 999, "last"]
    assert (drawing.boxes[2].states, len(drawing.arrows)) == ({"completed": 999}, 4)


def test_a_long_and_dense_dag_has_a_bounded_drawing():
    drawing = drawing_of(*((f"s{level}.{n}", (level,), (level + 1,)) for level in range(100) for n in range(12)))
    assert (len(drawing.boxes), len(drawing.arrows), drawing.lacks_arrows) == (30 * 12, 1500, True)


@pytest.mark.parametrize(
    ("jobs", "state"),
    [
        ([("failed", "job"), ("completed", "post")], "completed"),
        ([("completed", "job"), ("failed", "post")], "failed"),
        ([("failed", "pre"), ("removed", "job")], "failed"),
        ([("failed", "job"), ("running", "job")], "running"),
        ([("completed", "pre"), ("pending", "job")], "pending"),
    ],
)
def test_a_steps_state_follows_from_its_jobs_and_scripts(jobs, state):
    first, second = (("fit", (), (), *job) for job in jobs)
    step = steps_of(first, ("another", (), ()), second)["fit"]
    assert (step.state, step.spans) == (state, [Span(1, 0, 0), Span(1, 2, 2)])


def test_a_run_is_divided_among_its_steps_and_a_job_stands_for_a_step_before_a_script():
    steps = {}
    for first, role, state, names in (0, "pre", "held", "a"), (1, "job", "held", "aab"), (4, "job", "failed", "bb"):
        sweep = Sweep(dags.COLUMNS, [dags.StepRow(each).texts() for each in names])
        run = JobRun(Span(1, first, first + len(names) - 1), state, "ana", 0, 0, 0, sweep=sweep)
        dag_steps.add_jobs(steps, run, dags.StepTerms(role))
    assert [(step.spans, step.job_states, str(step.example.first)) for step in steps.values()] == [
        ([Span(1, 0, 2)], {"held": 3}, "1.1"),
        ([Span(1, 3, 5)], {"held": 1, "failed": 2}, "1.3"),
    ]


def test_amounts_are_stacked_under_a_round_top():
    plot = plots.stacked(["Mon", "Tue"], {1: {0: 500}, 0: {0: 1000, 1: 0}})
    assert list(plot.ticks.values()) == ["0", "500", "1,000", "1,500"]
    assert [(mark.series, mark.x, round(mark.top), round(mark.height)) for mark in plot.marks] == [
        (0, 25, 33, 67), (1, 25, 0, 33),
    ]  # fmt: skip
    assert plots.stacked(["Mon"], {0: {0: 0}}).marks == []


@pytest.mark.parametrize(("seconds", "top"), [(0, "1s"), (100, "2m"), (5000, "1h30m"), (200_000, "3d"), (3e6, "40d")])
def test_waits_have_ticks_in_units_of_time(seconds, top):
    assert plots.of_durations(["Mon"], {0: {0: seconds}}).ticks[0] == top


def test_a_timeline_has_each_phase_and_the_wait_of_a_job_that_was_reopened():
    kinds = ["submitted", "matched", "stage_in", "started", "stage_out", "failed", "reopened"]
    entries = [
        HistoryEntry(
            Position(n + 1, 0),
            n,
            "phase_entered" if kind.startswith("stage") else kind,
            "ana",
            attempt=1 if 0 < n < 6 else None,
            node="n1",
            details={"phase": kind} if kind.startswith("stage") else {},
        )
        for n, kind in enumerate(kinds)
    ]
    lanes = {name: [(*bar[:2], bar.text) for bar in bars] for name, bars in timeline.chart(entries, 9).lanes.items()}
    assert lanes == {
        "waiting": [(0, 1, "waiting"), (6, 9, "waiting")],
        "attempt 1 on n1": [(1, 2, "prolog"), (2, 3, "stage_in"), (3, 4, "failed"), (4, 5, "stage_out")],
    }


@pytest.mark.parametrize(
    ("content", "text", "is_whole"),
    [
        (b"a\r\n10%\r90%\r\n\xff", "a\n90%\n\ufffd", True),
        (b"".join(b"%d\n" % n for n in range(300)), "\n".join(map(str, range(100, 300))), False),
        (b"x" * 100_000 + b"\nend\n", "end", False),
        (b"x" * 100_000, "x" * 32_768, False),
    ],
    ids=["as a terminal shows it", "many lines", "a cut line", "one long line"],
)
def test_only_the_end_of_an_output_is_read(tmp_path, content, text, is_whole):
    (tmp_path / "out").write_bytes(content)
    assert output.tail_of(str(tmp_path / "out"))[:3] == (text, len(content), is_whole)


def test_an_output_that_is_no_file_is_named_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in output.tail_of(str(tmp_path / "pipe")).problem
    assert "No such file" in output.tail_of(str(tmp_path / "none")).problem
