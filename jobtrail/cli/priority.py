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
from jobtrail.events.policy import Policy
from jobtrail.events.queries import Balance, JobRun, JobsPage, Standings
from jobtrail.events.spec import JobSpec
from jobtrail.events.wording import format_duration
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.units import format_size


@click.command()
@options.selector
@click.option("--groups", is_flag=True, help="Each group's quota, use, demand and budget.")
@click.option("--limits", is_flag=True, help="The pool's named limits, such as licences, and their use.")
@options.at
@options.as_json
def priority(jobs: Jobs, groups: bool, limits: bool, at: str | None, as_json: bool, **filters: Unpack[Filters]) -> None:
    """Show each term of the order in which jobs start.

    Of the jobs of the highest QOS, the most starved group goes first (--groups), then the user who is furthest below
    their share (the default listing), then that user's job with the highest priority (give JOBS or a filter).
    """
    query = queue_query(jobs, filters)
    if groups + limits + bool(query.selector) > 1:
        raise Invalid("give only one of JOBS, --groups and --limits")

    async def list_jobs(link: Link) -> None:
        policy = await _policy(link)
        more = ["QOS"] if policy.qos else []
        if policy.order == "learnt":
            more.append("EXPECTED")
        table = output.Table("ID", "STATE", "OWNER", "GROUP", "OWN", "AGE", "PRIORITY", *more)
        async for page in link.pages(query, JobsPage):
            terms = [(run, _terms(run, page.specs[run.spec])) for run in page.runs]
            if as_json:
                output.json_lines({"id": job, **row} for run, row in terms for job in row_builders.job_ids(run.jobs))
            else:
                table.add(_job_line(str(run.jobs), row, more) for run, row in terms)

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
        headings: tuple[str, ...] = "GROUP", "QUOTA", "EFFECTIVE", "USED", "DEMAND", "FACTOR", "SURPLUS"
        _show(headings, ("GPUS", "MEMORY", "BUDGET-LEFT"), list(_group_lines(standings)))
        output.note(f"the quotas divide {plural(standings.cpus, 'CPU')}")
    elif limits:
        output.Table("NAME", "LIMIT", "USED").add((row.name, str(row.limit), str(row.used)) for row in standings.limits)
    else:
        headings = "USER", "GROUP", "USAGE", "FACTOR", "PRIORITY", "SHARE", "USED", "DEMAND"
        _show(headings, ("GPUS", "MEMORY", "CHARGE"), list(_user_lines(standings)))


async def _policy(link: Link) -> Policy:
    """The policy in force, or the default one while no controller leads: jobs can be listed all the same."""
    is_led = link.moment is not None or (await Pool(link).status()).controller
    return await link.policy() if is_led else Policy()


def _show(headings: tuple[str, ...], optional: tuple[str, ...], lines: list[tuple[str, ...]]) -> None:
    """Prints a table whose optional columns come last, and only if they have anything."""
    names = *headings, *optional
    shown = [at for at in range(len(names)) if at < len(headings) or any(line[at] for line in lines)]
    output.Table(*(names[at] for at in shown)).add([line[at] for at in shown] for line in lines)


def _terms(run: JobRun, spec: JobSpec) -> dict[str, Any]:
    terms = {"own_priority": spec.priority, "age_s": run.age_us // SECOND_US, "priority": run.priority}
    more = {"qos": spec.qos, "estimate_s": run.estimate_s}
    return {"state": run.state, "owner": run.owner, "group": spec.group, **terms, **more}


def _job_line(ids: str, row: dict[str, Any], more: list[str]) -> tuple[str, ...]:
    age = f"+{row['priority'] - row['own_priority']} ({format_duration(row['age_s'])})"
    cells = {"QOS": row["qos"] or "", "EXPECTED": format_duration(row["estimate_s"]) if row["estimate_s"] else ""}
    priorities = str(row["own_priority"]), age, str(row["priority"])
    return ids, row["state"], row["owner"], row["group"] or "", *priorities, *(cells[name] for name in more)


def _group_lines(standings: Standings) -> Iterator[tuple[str, ...]]:
    for row in standings.groups:
        quota = f"{100 * row.share:g}%" if row.share else str(row.quota or "")
        figures = f"{row.effective_quota:.6g}", str(row.used), str(row.demand), f"{row.priority_factor:g}"
        gpus = "" if row.gpu_quota is None else f"{row.gpus} of {row.gpu_quota:.6g}"
        memory_mib = row.memory_quota_mib
        memory = "" if memory_mib is None else f"{format_size(row.memory_mib)} of {format_size(round(memory_mib))}"
        yield row.name, quota, *figures, "yes" if row.accept_surplus else "no", gpus, memory, _left(row.budget)


def _left(budget: Balance | None) -> str:
    return f"{budget.balance_hours:,.2f} of {budget.budget_hours:,g} h this {budget.period}" if budget else ""


def _user_lines(standings: Standings) -> Iterator[tuple[str, ...]]:
    is_by_cpus = all(row.charge == row.used for row in standings.users)
    for row in standings.users:
        terms = f"{row.usage:.2f}", f"{row.factor:g}", f"{row.priority:.4g}", f"{row.share:.1%}"
        held = str(row.gpus or ""), format_size(row.memory_mib) if row.memory_mib else ""
        charge = "" if is_by_cpus else f"{row.charge:.2f}"
        yield row.user, row.group or "", *terms, str(row.used), str(row.demand), *held, charge
