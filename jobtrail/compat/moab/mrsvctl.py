"""`mrsvctl`."""

from collections.abc import Iterator
from functools import partial
from itertools import count

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.client.reserving import ReservationRow, joined
from jobtrail.compat.moab import reservations, times
from jobtrail.compat.moab.command import NOTE, Arguments, BadUsage, moab_command
from jobtrail.compat.moab.terms import ASSIGNMENT, OPTIONS, Terms, changes
from jobtrail.compat.output import complain, say_all
from jobtrail.events.commands import Outcome
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.imports import claims
from jobtrail.terminal.output import say
from jobtrail.terminal.session import with_pool

_USAGE = """mrsvctl -c [-n NAME] [-E] TERMS
       mrsvctl -m [--flags=force] TERMS | ATTRIBUTE{=|+=|-=}VALUE... RESERVATION
       mrsvctl -r | -q | -l | -C RESERVATION | -g RULE
TERMS: [-h HOSTS] [-t TASKS|ALL] [-R RESOURCES] [-a ACL] [-s START] [-e END | -d DURATION] [-F FLAGS] [-D TEXT]"""
_TERMS = (*OPTIONS, "-R", "-a", "-D")
_ALLOWED = {
    "-c": (*_TERMS, "-n", "-E"),
    "-m": (*_TERMS, "-g", "--flags"),
    **dict.fromkeys(("-r", "-q", "-l", "-C"), ("-g",)),
}
_OVERLAPPING = ("ignore_reservations", "ignore_jobs", "ignore_state")
_FLAGS = {
    "ignore_reservations": "IGNRSV",
    "ignore_jobs": "IGNJOBRSV",
    "ignore_state": "IGNSTATE",
    "ignore_idle_jobs": "IGNIDLEJOBS",
}
_LINE = "{:<26} {:>4} {:>3} {:>11} {:>11} {:>12} {:>4} {:>4} {:>4}"
_HEADINGS = ("RsvID", "Type", "Par", "StartTime", "EndTime", "Duration", "Node", "Task", "Proc")


@moab_command(_USAGE)
def main(arguments: list[str]) -> int:
    typed = Arguments(arguments, "cmrqlCa:d:D:e:EF:g:h:n:R:s:t:", "flags=")
    if not (action := next((flag for flag in _ALLOWED if flag in typed), None)):
        raise BadUsage(f"give one of {', '.join(_ALLOWED)}")
    typed.allow(*_ALLOWED[action], beside=action)
    if (flags := typed.get("--flags")) is not None and flags.lower() != "force":
        raise BadUsage(f"--flags={flags[:80]} is not supported")
    with_pool(partial(_act, action, typed))
    return 0


async def _act(action: str, typed: Arguments, link: Link) -> None:
    pool = Pool(link)
    rows = await pool.reservations(all=action in ("-c", "-C"))
    cpus = {node.name: node.cpus for node in await pool.nodes()}
    if action == "-c":
        await _create(pool, typed, rows, cpus)
        return
    patterns = typed.every("-g") + [word for word in typed.others if action != "-m" or not ASSIGNMENT.fullmatch(word)]
    if not patterns and action != "-l":
        raise BadUsage("no reservation is named")
    named = {row.id: row for pattern in patterns or [claims.ALL] for row in reservations.matching(rows, pattern)}
    if action == "-q":
        say_all(_described(list(named.values()), cpus))
    for row in named.values():
        if action == "-l":
            say(row.id)
        elif action == "-m":
            terms = _terms(typed, row, cpus)
            _tell(await pool.modify_reservation(row.id, **terms.options), f"successfully modified rsv {row.id}")
        elif action == "-r":
            _tell(await pool.delete_reservation(row.id), f"reservation {row.id} successfully released")
        elif action == "-C" and row.state == "deleted":
            _tell(await pool.reset_reservation(row.id), f"reservation {row.id} is restored")


async def _create(pool: Pool, typed: Arguments, rows: list[ReservationRow], cpus: dict[str, int]) -> None:
    if typed.others:
        raise BadUsage(f"{typed.others[0][:80]!r} is not an option")
    if "-h" not in typed and "-t" not in typed:
        raise Invalid("say what to reserve: hosts with -h, or a number of tasks or ALL with -t")
    options = _terms(typed, None, cpus).options
    if "-E" not in typed and ("hosts" in options or "tasks" not in options):  # Moab takes named hosts as they are
        options["flags"] = [*(options.get("flags") or ()), *_OVERLAPPING]
    admitted = joined(options.get("users") or options.get("groups") or "system")
    stem = typed.get("-n") or admitted.partition(",")[0].replace(".", "-").replace("@", "-")
    taken = {row.rule or row.id for row in rows}
    name = next(name for n in count(1) if (name := stem if n == 1 else f"{stem}-{n}") not in taken)
    _tell(await pool.create_reservation(name, **options), f"{NOTE}reservation {name} created")


def _terms(typed: Arguments, old: ReservationRow | None, cpus: dict[str, int]) -> Terms:
    terms = Terms(old, cpus)
    for change in changes(typed):
        terms.apply(change)
    if "--flags" in typed:
        terms.force()
    terms.options["reason"] = typed.get("-D") or ""
    return terms


def _tell(outcome: Outcome, done: str) -> None:
    complain(*(NOTE + note for note in outcome.notes))
    say(done)


def _described(rows: list[ReservationRow], cpus: dict[str, int]) -> Iterator[str]:
    now = times.now()
    yield _LINE.format(*_HEADINGS)
    yield _LINE.format(*("-" * len(heading) for heading in _HEADINGS))
    for row in rows:
        spans = times.between(now, row.start), times.between(now, row.end), times.between(row.start, row.end)
        yield _LINE.format(row.id, "User", "ALL", *spans, len(row.hosts), row.tasks, reservations.procs(row, cpus))
        flags = ["STANDINGRSV"] * bool(row.rule) + [_FLAGS[flag] for flag in row.flags]
        access = [f"{kind}=={':'.join(names)}" for kind, names in (("USER", row.users), ("ACCT", row.groups)) if names]
        size = {"PROCS": row.cpus_per_task or "[ALL]", "MEM": row.memory_per_task_mib, "GPUS": row.gpus_per_task}
        facts = {
            "Flags": ",".join(flags + ["ISACTIVE"] * (row.state == "active")),
            "ACL": " ".join(access),
            "Task Resources": "  ".join(f"{name}: {amount}" for name, amount in size.items() if amount),
            "Rsv-Group": row.rule,
            "Nodes": ",".join(f"{host}:{tasks}" for host, tasks in row.places.items()),
            "Missing Tasks": row.missing,
            "Overridden": ", ".join(row.override),
        }
        yield from (f"    {name}: {value}" for name, value in facts.items() if value)
        yield ""
