"""A whole DAG's story, in plain words."""

from collections.abc import Awaitable, Callable

from jobtrail.events.ids import JobId
from jobtrail.events.queries import Explanation, JobRun, JobsPage, JobsQuery, SubmissionSummary
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobState

_MOST_TELLING_FIRST: tuple[JobState, ...] = ("failed", "held", "running", "pending")


async def subject(read: Callable[[JobsQuery], Awaitable[JobsPage]], dag: SubmissionSummary) -> tuple[JobId, JobRun]:
    """The job that says most about how the DAG stands."""
    states = tuple(filter(dag.states.get, _MOST_TELLING_FIRST))[:1]
    runs = (await read(JobsQuery(Selector((str(dag.submission),), states=states)))).runs
    run = next((each for each in runs if not _only_follows(each)), runs[0])
    return JobId(dag.submission, run.jobs.first), run


def told(dag: SubmissionSummary, of_subject: Explanation) -> Explanation:
    assert dag.dag
    number, exit_code = dag.submission, dag.dag.exit_code
    counts = ", ".join(f"{count:,} {state}" for state, count in dag.states.items() if count)
    is_stuck = exit_code is None and dag.held_by_system and dag.held_by_system == _live(dag)
    standing = {None: "is stuck" if is_stuck else "is under way", 0: "has succeeded"}.get(exit_code, "has failed")
    details = [f"it runs what had not succeeded in {dag.dag.continues}"] if dag.dag.continues else []
    if exit_code != 0 or dag.states["failed"]:
        details += [of_subject.summary, *(f"  {line}" for line in of_subject.details)]
    if dag.dag.continued_by:
        details.append(f"it was submitted again, and goes on as {dag.dag.continued_by}")
    elif exit_code or (exit_code is None and dag.states["failed"]):
        details.append(
            f"to go on, mend the step and submit the file again, or use `jobtrail resubmit {number}` if no submit file "
            "has changed; either runs only what has not succeeded"
        )
    elif is_stuck:
        details.append("to go on, release the held step, or mend it and submit the file again")
    summary = f"{number} is the DAG {dag.dag.path}, which {standing}; of its jobs: {counts}"
    return Explanation(of_subject.id, of_subject.state, summary, details, of_subject.blockers)


def _only_follows(run: JobRun) -> bool:
    return any(hold.why == "dag_stuck" for hold in run.holds)


def _live(dag: SubmissionSummary) -> int:
    return sum(dag.states[state] for state in ("pending", "held", "running", "stopping"))
