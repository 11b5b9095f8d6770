"""What an edit makes of a job's nodes and tasks."""

import pytest

from jobtrail.events.spec import JobSpec, SpecChange
from jobtrail.events.spread import Resize, Spread


def edited(old_spread, tasks, **change):
    spec = JobSpec(("true",), "/", resources={"cpus": 2 * tasks, "memory_mib": 100}, tasks=tasks, spread=old_spread)
    return SpecChange(**change).applied_to(spec)


@pytest.mark.parametrize(
    ("spread", "tasks", "resize", "after"),
    [
        (None, 1, Resize(tasks=8), (Spread(), 8)),
        (None, 4, Resize(tasks=8), (None, 8)),
        (None, 4, Resize((2, 2)), (Spread(2, 2), 4)),
        (Spread(2, 2), 2, Resize((3, 5)), (Spread(3, 5, grows=True), 3)),
        (Spread(2, 4), 2, Resize(tasks_per_node=2), (Spread(2, 4, 2), 2)),
    ],
)
def test_tasks_follow_the_nodes_only_if_nobody_counted_them(spread, tasks, resize, after):
    spec = edited(spread, tasks, spread=resize)
    assert ((spec.spread, spec.tasks), spec.resources["cpus"]) == (after, 2 * spec.tasks)


def test_memory_that_is_given_anew_is_for_each_node():
    by_task = Spread(2, 2, per_task=("memory_mib",))
    assert edited(by_task, 4, resources={"memory_mib": 500}).spread == Spread(2, 2)
    assert edited(by_task, 4, resources={"disk_mib": 500}).spread == by_task
