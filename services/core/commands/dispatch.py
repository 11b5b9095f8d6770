"""The way in for users' commands: what all of them must pass, and which decider each goes to."""

from functools import cache

from jobtrail.events import limits
from jobtrail.events.commands import (
    AddUser,
    ApplyPolicy,
    Attend,
    Command,
    CreateReservation,
    CreateToken,
    DeleteReservation,
    Drain,
    Edit,
    EnrolNode,
    Exec,
    Hold,
    ModifyReservation,
    Redact,
    Release,
    Remove,
    RemoveNodes,
    Requeue,
    ResetReservation,
    Resubmit,
    Resume,
    RevokeNode,
    RevokeToken,
    RevokeUser,
    SendSignal,
    SetClock,
    Submit,
)
from jobtrail.events.errors import Invalid
from jobtrail.events.steps import Steps
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands import clock, edit, jobs, nodes, policy, resubmit, sessions, submit, tokens, users
from jobtrail.services.core.commands.copies import SentCommand
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.ended_jobs import Lookup
from jobtrail.services.core.commands.redact import redact
from jobtrail.services.core.reservations import commands
from jobtrail.services.core.scheduler.matchmaker import Matchmaker

_TYPED_AS = {
    "apply_policy": "config apply",
    "drain": "node drain",
    "resume": "node resume",
    "remove_nodes": "node remove",
}


def decide(state: PoolState, matchmaker: Matchmaker, sent: SentCommand, now_us: int, skew_us: int) -> Steps[Decision]:
    """The events that a command leads to, and its reply.

    `skew_us` is how far the leader's wall clock is ahead of the pool's time.
    """
    actor, command = sent.actor, sent.command
    users.check_known(state, actor)
    if len(command.reason) > limits.REASON_CHARS or len(command.host) > limits.NAME_CHARS:
        raise Invalid(f"a reason has at most {limits.REASON_CHARS:,} characters, and a host {limits.NAME_CHARS}")
    match command:
        case Submit():
            return (yield from submit.submit(state, matchmaker, actor, command))
        case Hold():
            return (yield from jobs.hold(state, actor, command, now_us))
        case Release():
            return (yield from jobs.release(state, actor, command, now_us))
        case Remove():
            return (yield from jobs.remove(state, actor, command, now_us))
        case Edit():
            return (yield from edit.edit(state, matchmaker, actor, command, now_us))
        case Requeue():
            return (yield from jobs.requeue(state, matchmaker, actor, command, sent.lookup or Lookup(), now_us))
        case SendSignal():
            return (yield from jobs.signal(state, actor, command, now_us))
        case Exec():
            return (yield from sessions.execute(state, actor, command, now_us))
        case Attend():
            raise Invalid("`attend` cannot be spooled")  # the core answers any other itself
        case Resubmit():
            return (yield from resubmit.resubmit(state, matchmaker, actor, command, sent.lookup or Lookup()))
        case Redact():
            return redact(state, actor, command)
        case AddUser():
            return users.add(state, actor, command)
        case RevokeUser():
            return users.revoke(state, actor, command)
        case EnrolNode():
            return users.enrol_node(state, actor, command, now_us)
        case RevokeNode():
            return users.revoke_node(state, actor, command, now_us)
        case CreateToken():
            return tokens.create(state, actor, command, now_us)
        case RevokeToken():
            return tokens.revoke(state, actor, command)
        case ApplyPolicy():
            return policy.apply(state, actor, command, now_us)
        case Drain():
            return nodes.drain(state, actor, command)
        case Resume():
            return nodes.resume(state, actor, command)
        case RemoveNodes():
            return nodes.remove(state, actor, command)
        case CreateReservation():
            return commands.create(state, actor, command, now_us)
        case ModifyReservation():
            return commands.modify(state, actor, command, now_us)
        case ResetReservation():
            return commands.reset(state, actor, command, now_us)
        case DeleteReservation():
            return commands.delete(state, actor, command)
        case SetClock():
            return clock.set_clock(state, actor, now_us, skew_us)


def name_of(command: Command) -> str:
    """The command's name, as the CLI has it."""
    return _name_of_tag(str(command.__struct_config__.tag))


@cache
def _name_of_tag(tag: str) -> str:
    return _TYPED_AS.get(tag) or " ".join(reversed(tag.split("_")))


def selector_text(command: Command) -> str:
    """What the command is aimed at, as it is typed."""
    match command:
        case Submit():
            return ""
        case Hold() | Release() | Remove() | Edit() | Requeue() | SendSignal() | Exec():
            text = str(command.selector)
        case ApplyPolicy() | SetClock() | Attend():
            text = ""
        case AddUser() | RevokeUser():
            text = command.user
        case EnrolNode() | RevokeNode():
            text = command.node
        case CreateToken() | RevokeToken():
            text = command.token
        case Drain() | Resume() | RemoveNodes():
            text = command.hosts
        case Redact():
            text = " ".join(command.jobs)
        case CreateReservation():
            text = command.name
        case ModifyReservation() | ResetReservation() | DeleteReservation():
            text = command.reservation
        case Resubmit():
            text = f"--cause {command.cause} {command.selector}".strip() if command.cause else str(command.selector)
    return text[: 4 * limits.REASON_CHARS]
