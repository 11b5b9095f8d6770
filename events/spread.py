"""How the tasks of a job may lie over several nodes."""

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import check_name
from jobtrail.events.record import Record


class Spread(Record, frozen=True):
    """The terms on which a job may have several nodes.

    On one node it has all of its spec's `resources`. On several, the CPUs and the resources in `per_task` are divided
    as the tasks are, and each node gives the other amounts in full.
    """

    least_nodes: int = 1
    most_nodes: int | None = None
    """It gets as many as are free, up to this. With None, it gets as few as have room for its tasks."""
    tasks_per_node: int | None = None
    """At most. If the tasks fill a number of nodes that is allowed, each node has exactly so many."""
    per_task: tuple[str, ...] = ()
    chunk: int = 1
    """Tasks go to nodes in groups of so many, as in PBS's `select`."""
    grows: bool = False
    """The spec's tasks and resources are those of `least_nodes`. Each further node brings as many again as one has."""
    required_nodes: tuple[str, ...] = ()
    """They must be among its nodes."""

    def check(self, tasks: int) -> None:
        """Raises Invalid."""
        least, most, each = self.least_nodes, self.most_nodes, self.tasks_per_node
        if not 1 <= least <= (least if most is None else most) <= limits.NODES_PER_JOB:
            raise Invalid(f"a job's nodes must be from 1 to {limits.NODES_PER_JOB:,}, and a range must not descend")
        if tasks > limits.TASKS_PER_JOB:
            raise Invalid(f"the job has {tasks:,} tasks; the limit is {limits.TASKS_PER_JOB:,}")
        if self.chunk < 1 or tasks % self.chunk:
            raise Invalid(f"{tasks:,} tasks do not make whole chunks of {self.chunk:,}")
        if each is not None and not self.chunk <= each <= limits.TASKS_PER_JOB:
            raise Invalid(f"the tasks per node must be from {self.chunk:,} to {limits.TASKS_PER_JOB:,}")
        if tasks < least * self.chunk:
            raise Invalid(f"each of the job's {least:,} nodes needs a task, and it has only {tasks:,}")
        if each and most and tasks > most * (each - each % self.chunk):
            raise Invalid(f"{tasks:,} tasks do not fit on {most:,} nodes with {each:,} tasks on each")
        if self.grows and (most is None or tasks != least * (each or 1)):
            raise Invalid("a job that grows with its nodes needs a range of nodes, and the tasks of the fewest")
        for name in self.required_nodes:
            check_name("node", name)
        if len(set(self.required_nodes)) < len(self.required_nodes):
            raise Invalid("a node that the job requires is named twice")
        if len(self.required_nodes) > least:
            raise Invalid(f"the job requires {len(self.required_nodes):,} nodes by name, so it cannot have {least:,}")


class Resize(Record, frozen=True):
    """A change to a job's nodes and tasks. What is None stays, or follows from the rest."""

    nodes: tuple[int, int] | None = None
    """The least and the most."""
    tasks: int | None = None
    tasks_per_node: int | None = None
    required_nodes: tuple[str, ...] | None = None

    def applied_to(self, spread: Spread | None, tasks: int) -> tuple[Spread | None, int]:
        """The job's new spread and tasks. Tasks that merely filled its nodes go on doing so."""
        old = spread or Spread(most_nodes=1 if tasks > 1 else None)  # whose tasks were kept to one node
        least, most = self.nodes or (old.least_nodes, old.most_nodes)
        each = old.tasks_per_node if self.tasks_per_node is None else self.tasks_per_node
        was_counted = not old.grows and old.most_nodes not in (None, old.least_nodes)
        fills_nodes = self.tasks is None and not was_counted and tasks == old.least_nodes * (old.tasks_per_node or 1)
        if fills_nodes:
            tasks = least * (each or 1)
        elif self.tasks is not None:
            tasks = self.tasks
        grows = fills_nodes and most is not None and most > least
        chunk = old.chunk if tasks % old.chunk == 0 else 1
        new = replace(old, least_nodes=least, most_nodes=most, tasks_per_node=each, chunk=chunk, grows=grows)
        if self.required_nodes is not None:
            new = replace(new, required_nodes=self.required_nodes)
        new.check(tasks)
        needs_spread = grows or new.required_nodes or (most != 1 and tasks > 1)
        return (new if needs_spread else None), tasks
