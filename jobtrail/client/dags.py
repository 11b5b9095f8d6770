"""A DAG on its way to the pool: what it must wait for first, and which steps an earlier run has done."""

from collections import defaultdict

from msgspec.structs import replace

from jobtrail.client.link import Link
from jobtrail.client.sweeps import with_rows
from jobtrail.events import dags, spec_changes
from jobtrail.events.arrays import jobs_of, parts_of
from jobtrail.events.commands import Part, Submit
from jobtrail.events.dags import Role, StepRow, StepTerms, has_succeeded
from jobtrail.events.errors import Invalid
from jobtrail.events.queries import JobsPage, JobsQuery, SummaryPage, SummaryQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import Dependency, JobSpec, SpecChange
from jobtrail.events.steps import finished

_START = "(start)"  # no file can name a step so


def waiting_for(command: Submit, after: tuple[Dependency, ...], change: SpecChange) -> Submit:
    """The DAG with a first step that does nothing, once these dependencies are met."""
    assert command.sweep
    jobs = [(part, StepRow.of(row), row[len(dags.COLUMNS) :]) for part, row in _jobs(command)]
    barrier = 1 + max((each for _, step, _ in jobs for each in (*step.after, *step.before)), default=0)
    rows = []
    for part, step, values in jobs:
        is_root = not (step.after or (part.spec.step and part.spec.step.is_final))
        rows.append((part, (*(step._replace(after=(barrier,)) if is_root else step).texts(), *values)))
    nothing = JobSpec(("/bin/true",), "/", _START, output="/dev/null", templated=True, after=after, step=StepTerms())
    placed = spec_changes.changed(nothing, SpecChange(group=change.group, partition=change.partition, qos=change.qos))
    blanks = ("",) * (len(command.sweep.columns) - len(dags.COLUMNS))
    return with_rows(command, [*rows, (Part(placed), (*StepRow(_START, (), (barrier,)).texts(), *blanks))])


async def without_done_steps(link: Link, command: Submit) -> tuple[Submit, tuple[str, ...]]:
    """The DAG without the steps that have succeeded, if its last run has not; and a note on that."""
    assert command.dag
    query = SummaryQuery(Selector(users=(link.profile.user,)), dag=command.dag.path)
    runs = {row.submission: row.dag async for page in link.pages(query, SummaryPage) for row in page.rows if row.dag}
    if not runs or runs[latest := max(runs)].exit_code == 0:
        return command, ()
    done: set[str] = set()
    number: int | None = latest
    while number in runs:
        done |= await _succeeded(link, number)
        number = runs.pop(number).continues

    jobs = _jobs(command)
    left = [(part, row) for part, row in jobs if row[0] not in done]
    if not left:
        raise Invalid(f"every step has succeeded, in {latest} or before; --force runs them all again")
    dag = replace(command.dag, continues=latest)
    if len(left) == len(jobs):
        return replace(command, dag=dag), ()
    skipped = len({row[0] for _, row in jobs} & done)
    note = f"it goes on from {latest}, without the {skipped:,} of its steps that had succeeded; --force runs them all"
    return replace(with_rows(command, left), dag=dag), (note,)


async def _succeeded(link: Link, number: int) -> set[str]:
    """The steps of that run which need not run again. The final one always does."""
    steps: defaultdict[str, list[tuple[Role, str]]] = defaultdict(list)
    async for page in link.pages(JobsQuery(Selector((str(number),))), JobsPage):
        for run in page.runs:
            terms = page.specs[run.spec].step
            for name, *_ in run.sweep.rows if run.sweep and terms else ():
                assert terms
                steps[name].append(("post", "pending") if terms.is_final else (terms.role, run.state))
    return {name for name, jobs in steps.items() if has_succeeded(jobs)} - {_START}


def _jobs(command: Submit) -> list[tuple[Part, tuple[str, ...]]]:
    """Each job's part and row, in the order of their indices."""
    assert command.sweep
    spans, _ = jobs_of(command, 0)
    runs = [(span, part) for part, jobs in finished(parts_of(command, spans)) for span in jobs]
    runs.sort(key=lambda run: run[0])
    return [(part, row) for span, part in runs for row in command.sweep.rows[span.first : span.last + 1]]
