"""What setting a job's attribute means: a change to its spec."""

import math
from collections.abc import Callable
from typing import Any

from jobtrail.ads import JOB_ATTRIBUTES
from jobtrail.classad.expression import UNDEFINED, Expression, Value, literal
from jobtrail.compat.htcondor.jobs import RULES, CondorAd
from jobtrail.compat.htcondor.plain_ads import value_of
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY, Rules, SpecChange
from jobtrail.jobfiles.htcondor.expressions import with_stand_ins
from jobtrail.jobfiles.htcondor.resources import FLAVOURS_S
from jobtrail.jobfiles.model import literally

IMMUTABLE = frozenset({"owner", "user", "clusterid", "procid", "mytype", "targettype", "jobstatus", "qdate"})
THROTTLE = "jobmaterializelimit"

_FIXED = frozenset({
    "arguments", "environment", "env", "in", "userlog", "leavejobinqueue", "concurrencylimits", "containerimage",
    "dockerimage", "singularityimage", "transferinput", "transferoutput", "transferoutputremaps", "requiregpus",
    "shouldtransferfiles", "whentotransferoutput", "minhosts", "maxhosts", "jobnotification",
})  # fmt: skip
"""Beside the pool's own attributes, those that a submit acts on once and for all."""
_SITES_TIME_LIMITS = ("maxruntime", "requestruntime", "requestwalltime")
_RESOURCES = {"requestcpus": CPUS, "requestmemory": MEMORY, "requestdisk": DISK, "requestgpus": GPUS}
_RULES = {attribute.lower(): name for attribute, name in RULES.items()}


def whole_number(value: Value) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise Invalid(f"{literal(value)[:80]} is not a number")
    return math.ceil(value)


def _text(value: Value) -> str:
    if not isinstance(value, str):
        raise Invalid(f"{literal(value)[:80]} is not a string; put it in double quotes, like '\"text\"'")
    return value


def _flavour(value: Value) -> int:
    if (seconds := FLAVOURS_S.get(_text(value).lower())) is None:
        raise Invalid(f"{literal(value)[:80]} is not one of {', '.join(FLAVOURS_S)}")
    return seconds


def _or_none(convert: Callable[[Value], object]) -> Callable[[Value], object]:
    return lambda value: None if value is UNDEFINED else convert(value)


_FIELDS: dict[str, tuple[str, Callable[[Value], object]]] = {
    "jobprio": ("priority", whole_number),
    "jobbatchname": ("name", _text),
    "jobmaxretries": ("retries", whole_number),
    "out": ("output", lambda value: literally(_text(value))),
    "err": ("error", lambda value: literally(_text(value))),
    "acctgroup": ("group", _or_none(_text)),
    "partition": ("partition", _or_none(_text)),
    "jobqos": ("qos", _or_none(_text)),
    "notifyuser": ("notify_to", lambda value: tuple(_text(value).replace(",", " ").split())),
    "deferraltime": ("begin_us", _or_none(lambda value: whole_number(value) * SECOND_US)),
    "jobflavour": ("time_limit_s", _flavour),
    **dict.fromkeys(
        ("timelimit", "allowedexecuteduration", "allowedjobduration", *_SITES_TIME_LIMITS),
        ("time_limit_s", _or_none(whole_number)),
    ),
}


def change(edits: dict[str, Expression], job: CondorAd) -> SpecChange:
    """An expression that stands for a plain value is worked out now, with the job's attributes. Raises Invalid."""
    fields: dict[str, Any] = {}
    for name, expression in edits.items():
        try:
            for field, value in _fields(name, expression, job).items():
                fields[field] = fields.get(field, {}) | value if isinstance(value, dict) else value
        except Invalid as error:
            raise Invalid(f"{name}: {error}") from None
    if "rules" in fields:
        fields["rules"] = Rules(**fields["rules"])
    return SpecChange(**fields)


def _fields(name: str, expression: Expression, job: CondorAd) -> dict[str, Any]:
    key, as_attribute = name.lower(), {"attributes": {name: expression.source}}
    if key in ("requirements", "rank"):
        return {key: expression.source}
    if key in _RULES:
        return {"rules": {_RULES[key]: with_stand_ins(expression, map(str.lower, job.spec.attributes))}}
    if key in _FIELDS:
        field, convert = _FIELDS[key]
        is_kept = key in ("jobflavour", *_SITES_TIME_LIMITS) and not job.job.node  # of a running job, only the limit
        return {field: convert(value_of(expression, job))} | (as_attribute if is_kept else {})
    if key == "accountinggroup":
        return {"group": _text(value_of(expression, job)).removesuffix(f".{job.owner}")}
    resource = _RESOURCES.get(key, key.removeprefix("request"))
    if key in _RESOURCES or (resource != key and resource in job.spec.resources):
        amount = whole_number(value_of(expression, job))
        return {"resources": {resource: math.ceil(amount / 1024) if resource == DISK else amount}}
    if key in JOB_ATTRIBUTES or key in _FIXED:
        raise Invalid("it cannot be changed once a job is submitted")
    return as_attribute
