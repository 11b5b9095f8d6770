"""`scontrol`."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

from jobtrail import hosts
from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.output import advise, complain, say_all
from jobtrail.compat.slurm import job_verbs, jobs, reserving, this_node, times, updates
from jobtrail.compat.slurm.command import Arguments
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.jobfiles.slurm.values import hostnames
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_FLAGS = Flags(
    """
    a|all M|clusters|cluster= d|details federation F|future hide json? yaml? local o|oneliner Q|quiet sibling v|verbose
    h|help|usage V|version
    """,
    {"a command is that of its caller": "u|uid="},
)
_ENTITIES = (
    "jobs", "jobid", "nodes", "partitions", "reservations", "configuration", "hostnames", "hostlist", "hostlistsorted",
    "steps", "licenses", "burstbuffer", "federation", "frontend", "topology", "aliases", "assoc_mgr",
    "bbstat", "dwstat", "daemons",
)  # fmt: skip
IDLE = {
    "a policy takes effect when it is applied": "reconfigure",
    "the log has every decision": "schedloglevel setdebug setdebugflags",
    "no reboot is ever pending": "cancel_reboot",
}
REFUSED = {
    "a job keeps its CPUs; `scancel --full --signal` with STOP or CONT pauses it": "suspend resume",
    "jobtrail does not restart or switch off nodes": "reboot power",
    "use `jobtrail down`, or the service manager": "shutdown",
    "a standby takes over by itself": "takeover",
    "only a job writes to its output": "notify",
    "fair share has no such factor": "fsdampeningfactor",
    "use `jobtrail user add`": "token",
    "nodes call the pool, which keeps no addresses": "getaddrs",
}
_WHY_IDLE, _WHY_REFUSED = (
    {verb: why for why, verbs in table.items() for verb in verbs.split()} for table in (IDLE, REFUSED)
)
_MODES = ("all", "details", "hide", "oneliner", "quiet", "verbose")


def main(arguments: list[str]) -> int:
    typed = Arguments("scontrol", _FLAGS, arguments)
    return _obey(typed) if typed.others else _converse(arguments)


def _obey(typed: Arguments) -> int:
    verbs: dict[str, Callable[[list[str]], int]] = {
        **{verb: partial(job_verbs.hold_or_release, verb) for verb in ("hold", "uhold", "release")},
        **{verb: partial(job_verbs.requeue, verb) for verb in ("requeue", "requeuehold")},
        **{verb: partial(_alter, verb) for verb in ("create", "update", "delete")},
        "top": job_verbs.top,
        "wait_job": job_verbs.wait_job,
        "show": partial(_show, typed),
        "write": _write,
        "ping": lambda _: _ping(),
        "completing": lambda _: with_pool(_completing),
        "listjobs": this_node.list_jobs,
        "liststeps": this_node.list_steps,
        "listpids": this_node.list_pids,
        "pidinfo": this_node.pid_info,
        "errnumstr": _name_error,
        "version": lambda _: main(["--version"]),
        "help": lambda _: main(["--help"]),
    }
    first = typed.others[0].lower()
    if first in _WHY_REFUSED:
        raise Invalid(f"this keyword is not supported: {first!r}; {_WHY_REFUSED[first]}")
    is_idle = first in _WHY_IDLE or (len(first) > 2 and "reconfigure".startswith(first))
    if is_idle:
        advise(f"scontrol: note: {first} has no effect: {_WHY_IDLE.get(first) or _WHY_IDLE['reconfigure']}")
        return 0
    verb, words = _keyword(typed.others, verbs)
    return verbs[verb](words)


def _converse(options: list[str]) -> int:
    """Obeys each line of the input."""
    code, latest = 0, list[str]()
    while True:
        print("scontrol: ", end="", flush=True)
        if not (line := os.fsdecode(sys.stdin.buffer.readline())):
            say("")
            return code
        if not sys.stdin.isatty():
            say(line.rstrip("\n"))
        try:
            words = latest = latest if line.strip() == "!!" else shlex.split(line)
            if words[:1] in (["exit"], ["quit"]):
                return code
            if words and words[0] in _MODES:
                options = [*options, f"--{words[0]}"]
            elif words and (typed := Arguments("scontrol", _FLAGS, [*options, *words])).others:
                code = _obey(typed) or code
        except (Error, ValueError) as error:
            complain(f"scontrol: error: {error}")
            code = 1
        except SystemExit:  # after the help or the version
            continue


def _keyword(words: list[str], known: Iterable[str]) -> tuple[str, list[str]]:
    """The first word, which may be abbreviated, and the rest."""
    typed = words[0].lower() if words else ""
    if not (matches := [each for each in known if typed and each.startswith(typed)]):
        raise Invalid(f"invalid keyword, or one that is not supported: {typed[:80]!r}; use {', '.join(known)}")
    if typed not in matches and len({each[:3] for each in matches}) > 1:
        raise Invalid(f"{typed!r} is ambiguous; it could be {' or '.join(matches)}")
    return min(matches, key=len), words[1:]


def _alter(verb: str, words: list[str]) -> int:
    if reserving.is_meant(settings := updates.settings_of(words)):
        actions = {"create": reserving.create, "update": reserving.update, "delete": reserving.delete}
        return with_pool(partial(actions[verb], settings))
    if verb == "update":
        return with_pool(partial(updates.update, settings))
    updates.refuse_others(settings)
    raise Invalid(f"{verb} takes a ReservationName; a node is part of the pool for as long as its worker runs")


def _write(words: list[str]) -> int:
    what, rest = _keyword(words, ["batch_script", "config"])
    if what == "config":
        raise Invalid("the pool has no slurm.conf; `jobtrail config show` prints its policy")
    return job_verbs.write_script(rest)


def _ping() -> int:
    is_up = with_pool(lambda link: Pool(link).status()).controller is not None
    say(f"Slurmctld(primary) at jobtrail is {'UP' if is_up else 'DOWN'}")
    return 0 if is_up else 1


async def _completing(link: Link) -> int:
    for stopping in await jobs.find(link, Selector(states=("stopping",)), live_only=True):
        run = stopping.run
        since = times.timestamp(run.entered_us)
        spent = times.clock(max(0, now_us() - run.entered_us) // SECOND_US)
        facts = f"EndTime={since} CompletingTime={spent} Nodes(COMPLETING)={hosts.shown(run.nodes or [run.node or ''])}"
        say_all(f"JobId={job.number} {facts} " for job in stopping.each())
    return 0


def _name_error(words: list[str]) -> int:
    """Only the system's errors have numbers here."""
    if not (words and re.fullmatch("[0-9]{1,9}", words[0])):
        raise Invalid("numeric arguments required for keyword:errnumstr")
    say(os.strerror(int(words[0])))
    return 0


def _show(typed: Arguments, words: list[str]) -> int:
    entity, names = _keyword([*words[0].split("=", 1), *words[1:]] if words else [], _ENTITIES)
    if entity == "hostnames":
        if not (folded := ",".join(names) or os.environ.get("SLURM_JOB_NODELIST")):
            raise Invalid("host list is empty")
        say_all(hostnames(folded))
        return 0
    if entity.startswith("hostlist"):
        listed = hostnames(",".join(names))
        say(hosts.shown(listed if entity == "hostlist" else sorted(listed, key=hosts.in_order)))
        return 0
    if entity == "aliases":  # a node has one name
        say(this_node.name(names))
        return 0
    if entity == "assoc_mgr":
        advise("scontrol: note: nothing is cached; `sacctmgr show` has the limits, and `sshare` the usage")
        parts = (("", f"No {kind} currently cached in Slurm.", "") for kind in ("users", "associations", "QOS"))
        say("Current Association Manager state", *chain.from_iterable(parts))
        return 0
    from jobtrail.compat.slurm.show import show  # late, as start-up time counts

    return with_pool(partial(show, typed, entity, names))
