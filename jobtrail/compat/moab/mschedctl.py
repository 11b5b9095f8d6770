"""`mschedctl`."""

from collections import Counter
from collections.abc import Iterator, Mapping

from jobtrail.compat.moab import jobs, markup, times
from jobtrail.compat.moab.command import NOTE, BadUsage, MoabArguments, moab_command
from jobtrail.compat.moab.nodes import Survey
from jobtrail.compat.output import advise, say_all
from jobtrail.events.policy import Policy
from jobtrail.events.spec import CPUS, DISK, MEMORY
from jobtrail.jobfiles.pbs.values import SERVER
from jobtrail.jobfiles.slurm.values import choice
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_REFUSED = {
    "-k": "stop the pool with `jobtrail down` or its services' manager",
    "-p -s -S": "the scheduler does not pause; take the nodes offline, or reserve them all",
    "-m": "change the policy with `jobtrail config apply`",
    "-c -d": "the pool has no messages, triggers or virtual clusters",
    "-f": "usage follows from the log, which is kept",
    "-n": "the pool writes no traces of nodes; see `pbsnodes`",
}
_WITHOUT_EFFECT = {
    "-r": ("scheduling will be resumed immediately", "the scheduler never pauses"),
    "-R": ("scheduler will be recycled immediately", "a new policy is in force at once, so nothing is restarted"),
    "-L": ("", "the services' logs have one level"),
    "-A": ("", "only changes are logged, each with its reason"),
}
_EMPTY_LISTS = ("message", "trans", "trigger", "vpc", "vpcprofile")


@moab_command("mschedctl -l [config|gres|message|trigger] [--xml]\n       mschedctl -r | -R | -L [LEVEL] | -A MESSAGE")
def main(arguments: list[str]) -> int:
    typed = MoabArguments(arguments, "A:cdefklLmno:prRsS", "flags=")
    typed.refuse(_REFUSED)
    if not typed.has_any("-l", *_WITHOUT_EFFECT):
        raise BadUsage(f"give one of -l, {', '.join(_WITHOUT_EFFECT)}")
    pool = with_pool(Survey.of)  # which at least shows that the controller answers
    if "-l" in typed:
        kind = choice(typed.others[0].partition(":")[0] if typed.others else "config", "config", "gres", *_EMPTY_LISTS)
        listed = _listed(kind, pool)
        if typed.wants_xml:
            markup.write(markup.element(kind, {"name": name, "value": value}) for name, value in listed.items())
        else:
            say_all(f"{name:<30}  {value}" for name, value in listed.items())
    for option, (answer, cause) in _WITHOUT_EFFECT.items():
        if option in typed:
            if answer:
                say("", answer)
            advise(f"{NOTE}{option} has no effect: {cause}")
    return 0


def _listed(kind: str, pool: Survey) -> Mapping[str, object]:
    if kind == "config":
        return dict(_config(pool.policy))
    return _generic_resources(pool) if kind == "gres" else {}


def _generic_resources(pool: Survey) -> Mapping[str, object]:
    amounts = sum((Counter(node.resources) for node in pool.nodes), Counter(pool.policy.limits))
    return {name: amount for name, amount in sorted(amounts.items()) if name not in (CPUS, MEMORY, DISK)}


def _config(policy: Policy) -> Iterator[tuple[str, str]]:
    """The parts of the policy for which Moab has a parameter."""
    yield f"SCHEDCFG[{SERVER}]", "MODE=NORMAL"
    yield "BACKFILLPOLICY", "FIRSTFIT" if policy.backfill else "NONE"
    yield "JOBCPURGETIME", times.span(jobs.COMPLETED_FOR.total_seconds())
    for name, queue in policy.partitions.items():
        limits = {"DEFAULT.WCLIMIT": queue.default_time_s, "MAX.WCLIMIT": queue.max_time_s or policy.max_time_s}
        spans = {key: seconds and times.span(seconds) for key, seconds in limits.items()}
        yield f"CLASSCFG[{name}]", _pairs({"HOSTLIST": queue.hosts, **spans})
    for name, qos in policy.qos.items():
        yield f"QOSCFG[{name}]", _pairs({"PRIORITY": qos.priority, "MAXJOB[USER]": qos.max_running})
    for name, user in {"DEFAULT": policy.user_defaults, **policy.users}.items():
        if pairs := _pairs({"MAXJOB": user.max_running, "MAXPROC": user.max_cpus, "MAXMEM": user.max_memory_mib}):
            yield f"USERCFG[{name}]", pairs


def _pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items() if value is not None)
