"""The options by which squeue, sacct, sprio and scancel choose jobs."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from jobtrail.classad.values import quoted
from jobtrail.client.link import Link
from jobtrail.compat.slurm import unix
from jobtrail.compat.slurm.command import Arguments
from jobtrail.compat.slurm.jobs import MIN_JOB_AGE_S, STATE_CODES, Job, find_known, our_ids
from jobtrail.events.dialects import SLURM_USUAL_PARTITION
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.queries import Users, UsersQuery
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.slurm.values import hostnames

# Scripts ask for these too. No job is ever in one, though an earlier attempt may have ended so.
_OTHER_STATES = {
    "BOOT_FAIL": "BF", "CONFIGURING": "CF", "DEADLINE": "DL", "PREEMPTED": "PR", "REQUEUED": "RQ",
    "REQUEUE_HOLD": "RH", "RESIZING": "RS", "REVOKED": "RV", "SPECIAL_EXIT": "SE", "STOPPED": "ST", "SUSPENDED": "S",
    "REQUEUE_FED": "RF", "RESV_DEL_HOLD": "RD", "SIGNALING": "SI", "STAGE_OUT": "SO",
}  # fmt: skip
_STATE_NAMES = {word: name for name, code in (STATE_CODES | _OTHER_STATES).items() for word in (name, code)}
_ATTRIBUTES = {
    "name": "JobBatchName",
    "account": "AcctGroup",
    "qos": "JobQos",
    "partition": f'(Partition ?: "{SLURM_USUAL_PARTITION}")',
}


def selector_of(typed: Arguments, link: Link, ids: Iterable[str], *conditions: str) -> Selector:
    """By all but the state. `conditions` are further ClassAd expressions."""
    clauses = list(conditions)
    for option, attribute in _ATTRIBUTES.items():
        if option in typed:
            alternatives = (f"{attribute} =?= {quoted(value)}" for value in typed.listed(option))
            clauses.append(" || ".join(alternatives) or "false")
    users, nodes = typed.listed("user"), hostnames(typed.get("nodelist") or "")
    # An unset variable in `scancel -u "$WHO"` must not come to mean no filter.
    if ("user" in typed and not users) or ("nodelist" in typed and not nodes):
        raise Invalid("the list of users or of nodes is empty")
    return Selector(
        tuple(dict.fromkeys(ours for each in ids for ours in our_ids(each))),
        users=(*users, link.profile.user) if "me" in typed else tuple(users),
        nodes=tuple(nodes),
        where=" && ".join(f"({clause})" for clause in clauses) or None,
    )


class UnknownNames(NamedTuple):
    """The names in a filter that mean nothing."""

    users: Sequence[str] = ()
    nodes: Sequence[str] = ()


async def find(
    link: Link, selector: Selector, *, live_only: bool = False, with_steps: bool = False
) -> tuple[list[Job] | None, UnknownNames]:
    """As `find_known`, for a listing. A user may be given by uid, and one with a login here need not be the pool's."""
    try:
        return await find_known(link, selector, live_only=live_only, with_steps=with_steps), UnknownNames()
    except Refused as refusal:
        if not {"unknown_user", "unknown_node"}.intersection(refusal.causes):
            raise
    users = {user.name for user in (await link.ask(UsersQuery(), Users)).rows}
    nodes = {node.name for node in await link.nodes()}
    names = {typed: typed if typed in users else unix.login(typed) for typed in selector.users}
    known = replace(
        selector,
        users=tuple(name for name in names.values() if name and name in users),
        nodes=tuple(name for name in selector.nodes if name in nodes),
    )
    unknown = UnknownNames([typed for typed in names if not names[typed]], sorted({*selector.nodes} - nodes))
    if (selector.users and not known.users) or (selector.nodes and not known.nodes):
        return [], unknown
    return await find_known(link, known, live_only=live_only, with_steps=with_steps), unknown


def states_of(typed: Arguments) -> set[str]:
    """Empty if none are named."""
    words = [word.upper() for word in typed.listed("states")]
    for word in typed.listed("states"):
        if word.upper() not in (*_STATE_NAMES, "ALL"):
            raise Invalid(f"Invalid job state specified: {word[:80]}; the states are {', '.join(STATE_CODES)}")
    return set(_STATE_NAMES.values()) if "ALL" in words else {_STATE_NAMES[word] for word in words}


def not_ended_before(time_s: int) -> str:
    return f"isUndefined(CompletionDate) || CompletionDate >= {time_s}"


def recent() -> str:
    return not_ended_before(int(time.time()) - MIN_JOB_AGE_S)
