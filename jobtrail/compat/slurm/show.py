"""`scontrol show`, of what the pool must be asked about."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from jobtrail.client.link import Link
from jobtrail.compat.output import complain
from jobtrail.compat.slurm import attempts, documents, job_documents, jobs, node_documents, nodes, records
from jobtrail.compat.slurm.command import Arguments, as_text, split
from jobtrail.compat.slurm.documents import Document
from jobtrail.compat.slurm.filters import recent
from jobtrail.events.queries import PriorityQuery, Standings
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.slurm.values import hostnames
from jobtrail.terminal.output import say

T = TypeVar("T")

_IF_THERE_ARE_NONE = {"licenses": "No licenses configured in Slurm.", "steps": "No job steps in the system"}


async def show(typed: Arguments, entity: str, words: list[str], link: Link) -> int:
    """Of an entity that no pool has, such as a federation, it prints nothing."""
    documents.check(typed)
    names = list(map(as_text, words))
    match entity:
        case "configuration":
            say(*records.of_configuration(await link.policy()))
        case "jobs" | "jobid":
            return await _jobs(typed, split(names), link)
        case "steps":
            return await _steps(typed, split(names), link)
        case "licenses":
            limits = {row.name: row for row in (await link.ask(PriorityQuery(), Standings)).limits}
            return _named(typed, entity, names, limits, records.of_license, node_documents.of_license)
        case "nodes":
            everything, queues = await nodes.survey(link)
            forms = partial(records.of_node, queues=queues), partial(node_documents.of_node, queues=queues)
            return _named(typed, entity, hostnames(",".join(names)), {node.name: node for node in everything}, *forms)
        case "partitions":
            known = {queue.name: queue for queue in (await nodes.survey(link))[1]}
            return _named(typed, entity, names, known, records.of_partition, node_documents.of_partition)
        case "reservations":
            everything, _ = await nodes.survey(link)
            return _named(
                typed,
                entity,
                names,
                {row.id: row for row in await nodes.reservations(link)},
                lambda row: records.of_reservation(row, everything),
                lambda row: node_documents.of_reservation(row, everything),
            )
    return 0


async def _find(named: list[str], link: Link, *, with_steps: bool = False) -> list[jobs.Job] | None:
    ids = tuple(one for job in named for one in jobs.our_ids(job))
    return await jobs.find_known(link, Selector(ids, where=None if ids else recent()), with_steps=with_steps)


async def _jobs(typed: Arguments, named: list[str], link: Link) -> int:
    found = await _find(named, link)
    lines = (line for job in jobs.folded(found or []) for line in job.lines(unfolded=False))
    if documents.is_asked(typed):
        documents.dump(typed, job_documents.of_queue(lines))
    elif found is None:
        complain("slurm_load_jobs error: Invalid job id specified")
        return 1
    else:
        _print(typed, "jobs", (records.of_job(job, in_detail="details" in typed) for job in lines))
    return 0


async def _steps(typed: Arguments, named: list[str], link: Link) -> int:
    found = await _find([each.partition(".")[0] for each in named], link, with_steps=True)
    steps = [step for step in attempts.live_steps(found or []) if step.is_among(named)]
    if documents.is_asked(typed):
        documents.dump(typed, job_documents.of_steps(steps))
    elif named and not steps:
        job, _, step = named[0][:80].partition(".")
        say(f"Job step {job}.{step} not found")
        return 1
    else:
        _print(typed, "steps", map(records.of_step, steps))
    return 0


def _named(
    typed: Arguments,
    entity: str,
    names: list[str],
    known: Mapping[str, T],
    record: Callable[[T], list[str]],
    document: Callable[[T], Document],
) -> int:
    missing, chosen = [name for name in names if name not in known], [known[it] for it in names or known if it in known]
    if documents.is_asked(typed):
        documents.dump(typed, documents.current(**{entity: list(map(document, chosen))}))
    elif missing:
        say(f"{entity[:-1].capitalize()} {missing[0][:80]} not found")
        return 1
    else:
        _print(typed, entity, map(record, chosen))
    return 0


def _print(typed: Arguments, entity: str, shown: Iterable[list[str]]) -> None:
    is_empty, gap = True, [] if entity == "licenses" else [""]
    for first, *rest in shown:
        is_empty = False
        say(*([" ".join((first, *rest))] if "oneliner" in typed else [first, *(f"   {line}" for line in rest), *gap]))
    if is_empty and "quiet" not in typed:
        say(_IF_THERE_ARE_NONE.get(entity, f"No {entity} in the system"))
