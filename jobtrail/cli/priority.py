"""`jobtrail priority`."""

from collections.abc import Iterator
from typing import Any, Unpack

import click

from jobtrail.cli import options
from jobtrail.client import Pool, row_builders
from jobtrail.client.keywords import Filters, Jobs, queue_query
from jobtrail.client.link import Link
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.queries import JobRun, JobsPage, Standings
from jobtrail.events.spec import JobSpec
from jobtrail.events.wording import format_duration
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.session import with_pool


@click.command()
@options.selector
@click.option("--groups", is_flag=True, help="Each group's quota, use and demand.")
@click.option("--limits", is_flag=True, help="The pool's named limits, such as licences, and their use.")
@options.at
@options.as_json
def priority(jobs: Jobs, groups: bool, limits: bool, at: str | None, as_json: bool, **filters: Unpack[Filters]) -> None:
    """Show each term of the order in which jobs start.

    The most starved group goes first (--groups), then the user who is furthest below their share (the default
    listing), then that user's job with the highest priority (give JOBS or a filter).
    """
    query = queue_query(jobs, filters)
    if groups + limits + bool(query.selector) > 1:
        raise Invalid("give only one of JOBS, --groups and --limits")

    async def list_jobs(link: Link) -> None:
        table = output.Table("ID", "STATE", "OWNER", "GROUP", "OWN", "AGE", "PRIORITY")
        async for page in link.pages(query, JobsPage):
            terms = [(run, _terms(run, page.specs[run.spec])) for run in page.runs]
            if as_json:
                output.json_lines({"id": job, **row} for run, row in terms for job in row_builders.job_ids(run.jobs))
            else:
                table.add(_job_line(str(run.jobs), row) for run, row in terms)

    if query.selector:
        with_pool(list_jobs, at)
        return
    standings = with_pool(lambda link: Pool(link).priority(), at)
    listed = standings.groups if groups else standings.limits if limits else standings.users
    if as_json:
        output.json_lines(listed)
    elif not listed:
        output.note("the policy defines none" if groups or limits else "nobody has submitted a job yet")
    elif groups:
        output.Table("GROUP", "QUOTA", "EFFECTIVE", "USED", "DEMAND", "FACTOR", "SURPLUS").add(_group_lines(standings))
        output.note(f"the quotas divide {plural(standings.cpus, 'CPU')}")
    elif limits:
        output.Table("NAME", "LIMIT", "USED").add((row.name, str(row.limit), str(row.used)) for row in standings.limits)
    else:
        output.Table("USER", "GROUP", "USAGE", "FACTOR", "PRIORITY", "SHARE", "USED", "DEMAND").add(
            _user_lines(standings)
        )


def _terms(run: JobRun, spec: JobSpec) -> dict[str, Any]:
    terms = {"own_priority": spec.priority, "age_s": run.age_us // SECOND_US, "priority": run.priority}
    return {"state": run.state, "owner": run.owner, "group": spec.group, **terms}


def _job_line(ids: str, row: dict[str, Any]) -> tuple[str, ...]:
    age = f"+{row['priority'] - row['own_priority']} ({format_duration(row['age_s'])})"
    return ids, row["state"], row["owner"], row["group"] or "", str(row["own_priority"]), age, str(row["priority"])


def _group_lines(standings: Standings) -> Iterator[tuple[str, ...]]:
    for row in standings.groups:
        quota = f"{100 * row.share:g}%" if row.share else str(row.quota or "")
        figures = f"{row.effective_quota:.6g}", str(row.used), str(row.demand), f"{row.priority_factor:g}"
        yield row.name, quota, *figures, "yes" if row.accept_surplus else "no"


def _user_lines(standings: Standings) -> Iterator[tuple[str, ...]]:
    for row in standings.users:
        terms = f"{row.usage:.2f}", f"{row.factor:g}", f"{row.priority:.4g}", f"{row.share:.1%}"
        yield row.user, row.group or "", *terms, str(row.used), str(row.demand)
