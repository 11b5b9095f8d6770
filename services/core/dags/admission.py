"""What a DAG must be for the pool to take it."""

from collections.abc import Iterator, Sequence

from jobtrail.events import dags, limits
from jobtrail.events.catalog import Removed
from jobtrail.events.commands import Submit
from jobtrail.events.dags import Dag, StepTerms
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import Span
from jobtrail.events.spec import JobSpec
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.memory.jobs import Queue
from jobtrail.services.core.commands.decision import in_batches
from jobtrail.services.core.dags.graph import Graph


def check(command: Submit, parts: Sequence[tuple[JobSpec, list[Span]]]) -> Steps[None]:
    """Raises Invalid unless the command's steps make a sound DAG, or it has none."""
    dag, sweep = command.dag, command.sweep
    if any(bool(spec.step) != bool(dag) for spec, _ in parts):
        raise Invalid("every job of a DAG has a step, and no other job has")
    if not dag:
        return
    if not (sweep and dags.has_step_columns(sweep.columns)):
        raise Invalid(f"a DAG has a sweep whose first columns are {', '.join(dags.COLUMNS)}")
    if not (dag.path and len(dag.path.encode()) <= limits.PATH_BYTES):
        raise Invalid(f"the path of a DAG has between 1 and {limits.PATH_BYTES:,} bytes")
    if len(sweep.rows) > limits.JOBS_PER_DAG:
        raise Invalid(f"a DAG has at most {limits.JOBS_PER_DAG:,} jobs, not {len(sweep.rows):,}")

    def jobs() -> Iterator[tuple[int, Sequence[str], StepTerms]]:
        runs = sorted((span.first, span.last, spec.step) for spec, spans in parts for span in spans if spec.step)
        return ((index, sweep.rows[index], terms) for first, last, terms in runs for index in range(first, last + 1))

    graph = Graph()
    yield from graph.add_all(jobs())
    for step in graph.steps.values():
        if "job" not in step.indices:
            raise Invalid(f"the step {step.name} has a script and no job")
        yield WORK_PER_RUN // 10
    yield from graph.check_order()


def leftovers(queue: Queue, owner: str, dag: Dag) -> list[Removed]:
    """The removal of what is left of the DAG's last submission, if that is stuck. Raises Refused if it can go on."""
    latest = queue.latest_dags.get((owner, dag.path))
    if dag.continues not in (None, latest):
        raise Refused("conflict", f"{dag.continues} is not the last run of this DAG; submit it once more")
    if not (earlier := queue.submissions.get(latest or 0)):
        return []
    runs = earlier.live.runs
    if not all(job.stop == "removal" or job.hold_of("system") for *_, job in runs):
        raise Refused(
            "conflict",
            f"this DAG is under way as {earlier.id}; wait for it, or end it with `jobtrail remove {earlier.id}`",
            ("dag_under_way",),
        )
    spans = (Span(earlier.id, first, last) for first, last, job in runs if job.stop != "removal")
    return [Removed(jobs, reason="its DAG was submitted again") for jobs in in_batches(spans)]
