"""A job's own attributes, and the expressions that decide when it is held, removed or tried again."""

import re
from collections.abc import Iterable, Mapping

from jobtrail.classad.expression import Expression, literal
from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import Rules
from jobtrail.jobfiles.htcondor import ids, values
from jobtrail.jobfiles.htcondor.settings import Settings

_USUAL_RETRIES = 2
_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_BARE_NAME = re.compile(r"[A-Za-z_][\w.@-]*")
_STAND_INS = {
    "remotewallclocktime": "ifThenElse(JobStatus == 2, time() - JobCurrentStartDate, 0)",
    "cumulativesuspensiontime": "0",
    "jobstartdate": "JobCurrentStartDate",
    "jobcurrentstartexecutingdate": "JobCurrentStartDate",
    "shadowbday": "JobCurrentStartDate",
    "jobruncount": "NumJobStarts",
    "numshadowstarts": "NumJobStarts",
    "numjobcompletions": "NumJobStarts",
    "exitstatus": "ExitCode",
    "servertime": "time()",
}
"""Expressions that stand in for attributes which HTCondor keeps and the pool does not."""
_NOT_KEPT = (
    "NumHolds", "NumHoldsByReason", "NumSystemHolds", "HoldReasonSubCode", "LastHoldReasonSubCode", "ImageSize",
    "RemoteSysCpu", "LastRemoteHost", "NumRestarts", "CommittedTime",
)  # fmt: skip


def attributes(job: Settings) -> dict[str, str]:
    found = {}
    for command in job.commands:
        if command.startswith("my."):
            written = job.name(command)
            name = written[len("+") :] if written.startswith("+") else written[len("my.") :]
            if not _ATTRIBUTE_NAME.fullmatch(name):
                raise job.error(command, "is not an attribute's name: use letters, digits and _")
            if command == "my.accountinggroup":
                group = named_group(job)
                source = literal(group) if group else None
            elif command == "my.jobflavour":  # sites read it with or without quotes
                source = job.read(command, lambda text: ids.as_string(values.unquoted(text)))
            else:
                source = job.read(command, job.expression)
            if source:
                found[name] = source
                if "$$(" in source:
                    job.note(command, "keeps its $$(…) as text, as values are not filled in from the node")
    given = {
        "LeaveJobInQueue": job.read("leave_in_queue", job.expression),
        "JobDescription": job.read("description", lambda text: ids.as_string(values.unquoted(text))),
        "ConcurrencyLimits": job.read("concurrency_limits", lambda text: ids.as_string(values.unquoted(text).lower())),
    }
    taken = set(map(str.lower, found))
    return found | {name: source for name, source in given.items() if source and name.lower() not in taken}


def named_group(job: Settings) -> str | None:
    """What `+AccountingGroup` says. The pool tells the group in it from the user."""

    def name(text: str) -> str:
        text = job.expansion.known(text)
        if _BARE_NAME.fullmatch(text) and not isinstance(_value_of_name(job, text), str):
            job.note("my.accountinggroup", f"= {text[:200]} has no quotes; it is read as the name of a group")
            return text
        value = values.evaluated(text, job)
        if not isinstance(value, str):
            raise Invalid(f"{text[:80]!r} is not the name of a group")
        return value

    return job.read("my.accountinggroup", name)


def policy(job: Settings) -> tuple[Rules | None, int]:
    """The rules, and the number of retries."""
    sources = {name: _rule(job, name) for name in Rules.__struct_fields__}
    retries = job.integer("max_retries", 0, limits.RETRIES)
    success, until = job.integer("success_exit_code", 0, 255), _rule(job, "retry_until")
    if success:
        job.note("success_exit_code", "ends the retries, but a job counts as completed only with exit code 0")
    if retries is None and (success is not None or until):
        retries = _USUAL_RETRIES
    if retries is not None:
        ends = [f"ExitCode =?= {until}" if until and until.isdecimal() else until, sources["on_exit_remove"]]
        # With retries, a false on_exit_remove spends one. With none it would run the job for ever.
        if retries and (success or any(ends)):
            ends.insert(0, f"ExitCode =?= {success or 0}")
            sources["on_exit_remove"] = " || ".join(f"({end}) =?= true" for end in ends if end)
        else:
            sources["on_exit_remove"] = None
    rules = Rules(**sources) if any(sources.values()) else None
    return rules, retries or 0


def renamed(expression: Expression, sources: Mapping[str, str]) -> str:
    """The expression's source, with other source in place of these attributes, bare or after `MY.`."""
    text = expression.source
    for node in reversed(list(expression.tree.walk())):
        is_own = node.kind == "name" or (node.kind == "select" and str(node.children[0]).lower() == "my")
        if is_own and node.name in sources:
            text = text[: node.start] + sources[node.name] + text[node.end :]
    return text


def over_what_is_kept(job: Settings, command: str, expression: Expression) -> str:
    """A command's expression, with stand-ins for the attributes that the pool lacks, or else a note."""
    unset = {name for name in expression.references if f"my.{name}" not in job.commands}
    for name in _NOT_KEPT:
        if name.lower() in unset:
            job.note(command, f"reads {name}, which the pool does not keep, so that is UNDEFINED")
    return with_stand_ins(expression, expression.references - unset)


def with_stand_ins(expression: Expression, own: Iterable[str]) -> str:
    """Its source. `own` names, in lower case, the attributes that the job has set itself."""
    return renamed(expression, {name: _STAND_INS[name] for name in _STAND_INS.keys() - own})


def _rule(job: Settings, command: str) -> str | None:
    rule = job.read(command, lambda text: values.parsed(job.expression(text)))
    return over_what_is_kept(job, command, rule) if rule else None


def _value_of_name(job: Settings, name: str) -> object:
    key = name.lower().removeprefix("my.")
    return values.evaluated(key, job) if f"my.{key}" in job.commands else None
