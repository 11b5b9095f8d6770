"""`mrsvctl`."""

from collections.abc import Iterator
from functools import partial
from itertools import count

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.client.reserving import ReservationOptions, ReservationRow, joined
from jobtrail.compat.moab import jobs, markup, nodes, reservations, times
from jobtrail.compat.moab.command import NOTE, BadUsage, MoabArguments, moab_command
from jobtrail.compat.moab.nodes import Survey
from jobtrail.compat.moab.terms import ASSIGNMENT, OPTIONS, Terms, changes
from jobtrail.compat.output import advise, say_all
from jobtrail.events.commands import Outcome
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.queries import NodeRow
from jobtrail.events.spec import MEMORY
from jobtrail.jobfiles.imports import claims
from jobtrail.jobfiles.slurm.values import positive
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_USAGE = """mrsvctl -c [-n NAME] [-E] [-f FEATURES] [-p PARTITION] [-S ATTRIBUTE=VALUE] [-x JOBS] TERMS
       mrsvctl -m [--flags=force] TERMS | ATTRIBUTE{=|+=|-=}VALUE... RESERVATION
       mrsvctl -r | -q | -l | -C [--xml] RESERVATION | -g RULE
TERMS: [-h HOSTS] [-t TASKS|ALL] [-R RESOURCES] [-a ACL] [-s START] [-e END | -d DURATION] [-F FLAGS] [-D TEXT]"""
_TERMS = (*OPTIONS, "-R", "-a", "-D")
_NARROWING = ("-f", "-p", "-S", "-x")
_LABELS = ("-b", "-g", "-V")
_ALLOWED = {
    "-c": (*_TERMS, *_NARROWING, *_LABELS, "-n", "-E"),
    "-m": (*_TERMS, "-g", "--flags"),
    **dict.fromkeys(("-r", "-q", "-l", "-C"), ("-g", "--flags")),
}
_REFUSED = {
    "-i": "a reservation has no index; give its name",
    "-I -T": "the pool has no triggers",
    "-P": "the pool has no profiles; give the terms, or write a rule in the policy",
}
_ACCOUNTABLE = ("aaccount", "agroup", "aqos", "auser")
_OVERLAPPING = ("ignore_reservations", "ignore_jobs", "ignore_state")
_LINE = "{:<26} {:>4} {:>3} {:>11} {:>11} {:>12} {:>4} {:>4} {:>4}"
_HEADINGS = ("RsvID", "Type", "Par", "StartTime", "EndTime", "Duration", "Node", "Task", "Proc")


@moab_command(_USAGE)
def main(arguments: list[str]) -> int:
    typed = MoabArguments(arguments, "cmrqlCa:b:d:D:e:Ef:F:g:h:i:I:n:p:P:R:s:S:t:T:V:x:", "flags=")
    typed.refuse(_REFUSED)
    action = typed.action(_ALLOWED)
    typed.allow(*_ALLOWED[action], beside=action)
    typed.flags("completed" if action in ("-q", "-l") else "force")
    with_pool(partial(_create, typed) if action == "-c" else partial(_act, action, typed))
    return 0


async def _act(action: str, typed: MoabArguments, link: Link) -> None:
    pool, survey = Pool(link), await Survey.of(link)
    patterns = typed.every("-g") + [word for word in typed.others if action != "-m" or not ASSIGNMENT.fullmatch(word)]
    if not patterns and action != "-l":
        raise BadUsage("no reservation is named")
    is_listing = action in ("-q", "-l")
    # Only the history has those that have ended.
    rows = [] if is_listing and "--flags" in typed else await pool.reservations(all=action == "-C")
    named = {row.id: row for pattern in patterns or [claims.ALL] for row in reservations.matching(rows, pattern)}
    if is_listing and typed.wants_xml:
        markup.write(reservations.as_xml(row, survey.cpus) for row in named.values())
    elif is_listing:
        say_all(named if action == "-l" else _described(list(named.values()), survey.cpus))
    for row in named.values():
        if action == "-m":
            terms = _terms(typed, row, survey)
            _tell(await pool.modify_reservation(row.id, **terms.options), f"successfully modified rsv {row.id}")
        elif action == "-r":
            outcome = await pool.delete_reservation(row.id, reason=typed.reason)
            _tell(outcome, f"reservation {row.id} successfully released")
        elif action == "-C" and row.state == "deleted":
            _tell(await pool.reset_reservation(row.id, reason=typed.reason), f"reservation {row.id} is restored")


async def _create(typed: MoabArguments, link: Link) -> None:
    typed.expect_no_operands()
    if not typed.has_any("-h", "-t"):
        raise Invalid("say what to reserve: hosts with -h, or a number of tasks or ALL with -t")
    pool, survey = Pool(link), await Survey.of(link)
    terms = _terms(typed, None, survey)
    options = terms.options
    if "-E" not in typed and ("hosts" in options or "tasks" not in options):  # Moab takes named hosts as they are
        options["flags"] = [*(options.get("flags") or ()), *_OVERLAPPING]
    if typed.has_any(*_NARROWING):
        terms.narrow(await _suitable_hosts(typed, survey, link))
    advise(*(f"{NOTE}{option} has no effect: a reservation has no labels" for option in filter(typed.has_any, _LABELS)))

    admitted = joined(options.get("users") or options.get("groups") or "system")
    stem = typed.get("-n") or admitted.partition(",")[0].replace(".", "-").replace("@", "-")
    taken = {row.rule or row.id for row in await pool.reservations(all=True)}
    name = next(name for n in count(1) if (name := stem if n == 1 else f"{stem}-{n}") not in taken)
    if terms.fewest_tasks:
        options["tasks"] = await _most_that_fit(pool, name, options, terms.fewest_tasks)
    outcome = await pool.create_reservation(name, **options)
    if typed.wants_xml:
        markup.write(reservations.as_xml(row, survey.cpus) for row in await pool.reservations(name))
        _tell(outcome)
    else:
        _tell(outcome, f"{NOTE}reservation {name} created")


async def _suitable_hosts(typed: MoabArguments, survey: Survey, link: Link) -> list[str]:
    features = [feature for text in typed.every("-f") for feature in text.split(":")]
    spared = [job for text in typed.every("-x") for job in text.split(",")]
    busy = {host for job in spared for each in await jobs.named(link, job) if each.is_active for host in each.places}
    return [
        node.name
        for node in survey.of_queue(typed.get("-p") or claims.ALL)
        if node.name not in busy
        and nodes.has_features(node, features)
        and all(_meets(node, text) for text in typed.every("-S"))
    ]


def _meets(node: NodeRow, setting: str) -> bool:
    """For `-S`. Nobody is charged for a reservation, so who is accountable for it rules no node out."""
    name, _, value = setting.lower().partition("=")
    if name == "reqmemory":
        return node.resources.get(MEMORY, 0) >= positive(value)
    if name in ("reqarch", "reqos"):
        return nodes.attribute(node, "Arch" if name == "reqarch" else "OpSys").lower() == value
    if name not in _ACCOUNTABLE:
        raise BadUsage(f"-S {name[:80]} is not supported; use reqarch, reqos or reqmemory")
    return True


async def _most_that_fit(pool: Pool, name: str, options: ReservationOptions, fewest: int) -> int:
    """Of a range of tasks, found by halving it. If none does, the fewest."""
    most = options.get("tasks") or fewest
    while fewest < most:
        trial = options.copy()
        trial["tasks"], trial["dry_run"] = (middle := (fewest + most + 1) // 2), True
        try:
            await pool.create_reservation(name, **trial)
            fewest = middle
        except Refused:
            most = middle - 1
    return fewest


def _terms(typed: MoabArguments, old: ReservationRow | None, survey: Survey) -> Terms:
    terms = Terms(old, survey)
    for change in changes(typed):
        terms.apply(change)
    if "--flags" in typed:
        terms.force()
    terms.options["reason"] = typed.get("-D") or typed.reason
    return terms


def _tell(outcome: Outcome, *done: str) -> None:
    advise(*(NOTE + note for note in outcome.notes))
    say(*done)


def _described(rows: list[ReservationRow], cpus: dict[str, int]) -> Iterator[str]:
    now = times.now()
    yield _LINE.format(*_HEADINGS)
    yield _LINE.format(*("-" * len(heading) for heading in _HEADINGS))
    for row in rows:
        spans = times.between(now, row.start), times.between(now, row.end), times.between(row.start, row.end)
        yield _LINE.format(row.id, "User", "ALL", *spans, len(row.hosts), row.tasks, reservations.procs(row, cpus))
        access = [f"{kind}=={':'.join(names)}" for kind, names in (("USER", row.users), ("ACCT", row.groups)) if names]
        size = {"PROCS": row.cpus_per_task or "[ALL]", "MEM": row.memory_per_task_mib, "GPUS": row.gpus_per_task}
        facts = {
            "Flags": reservations.flags(row),
            "ACL": " ".join(access),
            "Task Resources": "  ".join(f"{name}: {amount}" for name, amount in size.items() if amount),
            "Rsv-Group": row.rule,
            "Nodes": ",".join(f"{host}:{tasks}" for host, tasks in row.places.items()),
            "Missing Tasks": row.missing,
            "Overridden": ", ".join(row.override),
        }
        yield from (f"    {name}: {value}" for name, value in facts.items() if value)
        yield ""
