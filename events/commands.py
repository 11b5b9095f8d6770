"""What users ask the controller to do, and what it answers."""

import os
import re
from typing import Any, Literal

from msgspec import UNSET, UnsetType, field

from jobtrail.events import limits
from jobtrail.events.dags import Dag
from jobtrail.events.errors import Invalid, RefusalCode, Refused
from jobtrail.events.ids import Position, now_us
from jobtrail.events.policy import Policy
from jobtrail.events.record import Record, Tolerant
from jobtrail.events.reservations import Override, Terms
from jobtrail.events.selector import Selector
from jobtrail.events.spec import HoldKind, JobSpec, Signal, SpecChange, Sweep

AGE_HEADER = "Jobtrail-Age"
"""Says how many seconds ago a command was first sent, so that the time in its id need not be right."""

_COMMAND_ID = re.compile(r"([0-9]{1,15})-[A-Za-z0-9_-]{1,64}")


def new_command_id() -> str:
    return f"{now_us() // 1000}-{os.urandom(8).hex()}"


def is_command_id(text: str) -> bool:
    return _COMMAND_ID.fullmatch(text) is not None


def issued_us(command_id: str) -> int:
    if not (match := _COMMAND_ID.fullmatch(command_id)):
        raise Invalid("a command's id is its time of issue in Unix milliseconds, a dash, and a unique token")
    return int(match[1]) * 1000


class BaseCommand(Record, frozen=True, kw_only=True, tag_field="type"):
    """What every command has, whatever it asks for."""

    id: str | None = None
    """`<Unix milliseconds>-<token>`. A command sent again under its id is applied once."""
    host: str = ""
    """Where the client says that it runs."""
    reason: str = ""
    dry_run: bool = False


class Part(Record, frozen=True):
    """More jobs of a submission, with the next indices. They have its environment and its script."""

    spec: JobSpec
    count: int = 1
    hold: bool = False
    array: str | None = None
    """In a sweep, in place of `count`: the rows that have this spec and not the command's own, like `4-9,12`."""
    has_environment: bool = True


class Submit(BaseCommand, frozen=True, tag="submit"):
    """Queue one job, or many: by at most one of `count`, `array` and `sweep`."""

    spec: JobSpec
    count: int | None = None
    array: str | None = None
    """Indices, as in `1-40`, `0,6,16-32`, `0-15:4` or `1-40%2`."""
    sweep: Sweep | None = None
    throttle: int | None = None
    """How many of these jobs may run at once."""
    hold: bool = False
    key: str | None = None
    env: dict[str, str] | None = None
    """Stored beside the log. The outcome names it, so that a later `spec.environment` can stand for it."""
    script: bytes | None = None
    """Stored beside the log too, and named by `spec.script`."""
    parts: tuple[Part, ...] = ()
    must_fit: bool = False
    """Refuse it, as Slurm does, if no node of the pool could ever run it. Otherwise that gives a note."""
    dag: Dag | None = None
    """With it, the sweep begins with `dags.COLUMNS`, and every spec has a `step`."""


class Hold(BaseCommand, frozen=True, tag="hold"):
    """Keep jobs from running until they are released."""

    selector: Selector
    stop: bool = True
    as_user: bool = False
    hands_over: bool = False
    """From an admin, with `as_user`: the new hold takes the place of an admin's."""
    as_admin: bool = False
    """For admins: it is an admin's hold even on their own jobs."""


class Release(BaseCommand, frozen=True, tag="release"):
    """Lift the holds that the caller may lift."""

    selector: Selector
    kinds: tuple[HoldKind, ...] | None = None
    """Only these. None is every kind."""


class Remove(BaseCommand, frozen=True, tag="remove"):
    """End jobs for good."""

    selector: Selector


class Edit(BaseCommand, frozen=True, tag="edit"):
    """Change waiting jobs or, as an admin, the time limit of running ones."""

    selector: Selector
    change: SpecChange
    throttle: int | UnsetType | None = UNSET
    """How many jobs of each selected submission may run at once. None is any number."""
    adds_dependencies: bool = False
    """The change's `after` is added to the job's. Each of them takes the place of one that is unnamed, if any is."""


class Requeue(BaseCommand, frozen=True, tag="requeue"):
    """Stop running jobs and queue them again."""

    selector: Selector
    ended: bool = False
    """Queue those that have ended again too, under the same ids."""
    hold: bool = False
    """The ended ones start out held."""


class SendSignal(BaseCommand, frozen=True, tag="signal"):
    """Signal running jobs. That is no stop."""

    selector: Selector
    signal: Signal


class Exec(BaseCommand, frozen=True, tag="exec"):
    """Run a command inside a running job, or read its output on its node, over the streams of a session."""

    selector: Selector
    session: str
    argv: tuple[str, ...] = ()
    reads: Literal["output", "error"] | None = None


class Attend(BaseCommand, frozen=True, tag="attend"):
    """From an interactive job's client, every few seconds: it still lives. This is never in the log."""

    session: str


class Resubmit(BaseCommand, frozen=True, tag="resubmit"):
    """Queue failed or removed jobs again: one new submission for each old one, with the same indices.

    Completed jobs are taken only if the selector names that state. A DAG goes on under its own number.
    """

    selector: Selector = field(default_factory=Selector)
    cause: Position | None = None
    """Only the jobs that the command at this position removed."""
    change: SpecChange = field(default_factory=SpecChange)
    hold: bool = False
    script: bytes | None = None
    """Takes the place of the stored script of your own jobs."""


class Redact(BaseCommand, frozen=True, tag="redact"):
    """Erase the arguments, the script and the environment of whole submissions that have ended."""

    jobs: tuple[str, ...]


class AddUser(BaseCommand, frozen=True, tag="add_user"):
    """For admins: give a user rights, or change them."""

    user: str
    admin: bool = False
    unix_user: str | None = None
    """The account that their jobs run as. By default their name."""
    digest: str | None = None
    """The SHA-256, in hex, of a password with which they may log in."""


class RevokeUser(BaseCommand, frozen=True, tag="revoke_user"):
    """For admins: end a user's rights, passwords and connections."""

    user: str


class EnrolNode(BaseCommand, frozen=True, tag="enrol_node"):
    """For admins: let a node log in with a password."""

    node: str
    digest: str
    """The password's SHA-256, in hex."""


class RevokeNode(BaseCommand, frozen=True, tag="revoke_node"):
    """For admins: end a node's passwords and connections."""

    node: str


class CreateToken(BaseCommand, frozen=True, tag="create_token"):
    """For admins: let workers join with a secret, for a time."""

    token: str
    """Its name."""
    digest: str
    """The SHA-256 of the secret, in hex."""
    lifetime_s: int


class RevokeToken(BaseCommand, frozen=True, tag="revoke_token"):
    """For admins: put a token's workers out, and let no more join."""

    token: str


class ApplyPolicy(BaseCommand, frozen=True, tag="apply_policy"):
    """For admins: replace the whole policy."""

    policy: Policy
    starting: bool = False
    """The pool's nodes have yet to join, so a reservation may name hosts that it does not know."""
    replaces: Position | UnsetType | None = UNSET
    """The position of the policy that this one was made from. It is refused if another is in force by now."""


class Drain(BaseCommand, frozen=True, tag="drain"):
    """For admins: start no more jobs on these nodes and, with `force`, evict those that run."""

    hosts: str
    force: bool = False


class Resume(BaseCommand, frozen=True, tag="resume"):
    """For admins: let these nodes take jobs again."""

    hosts: str


class RemoveNodes(BaseCommand, frozen=True, tag="remove_nodes"):
    """For admins: take these nodes out of the pool once their jobs are gone and, with `force`, evict those."""

    hosts: str
    force: bool = False


class CreateReservation(BaseCommand, frozen=True, tag="create_reservation"):
    """For admins: make a one-off reservation."""

    name: str
    terms: Terms


class ModifyReservation(BaseCommand, frozen=True, tag="modify_reservation"):
    """For admins: add to the override of a reservation, or of one instance. A new start alone keeps the duration."""

    reservation: str
    change: Override
    duration_s: int | None = None


class ResetReservation(BaseCommand, frozen=True, tag="reset_reservation"):
    """For admins: drop the override of a reservation, or those of all a rule's instances."""

    reservation: str


class DeleteReservation(BaseCommand, frozen=True, tag="delete_reservation"):
    """For admins: end a one-off reservation, or one instance."""

    reservation: str


class SetClock(BaseCommand, frozen=True, tag="set_clock"):
    """For admins: step the pool's time to what the leading controller's wall clock shows."""


JobsCommand = Hold | Release | Remove | Edit | Requeue | SendSignal | Resubmit | Exec
NodeCommand = Drain | Resume | RemoveNodes
ReservationCommand = CreateReservation | ModifyReservation | ResetReservation | DeleteReservation
Command = (
    Submit | JobsCommand | AddUser | RevokeUser | ApplyPolicy | NodeCommand | ReservationCommand | SetClock | Attend
    | CreateToken | RevokeToken | Redact | EnrolNode | RevokeNode
)  # fmt: skip


class Skipped(Tolerant, frozen=True):
    """The jobs that a command left alone for one reason."""

    reason: str
    count: int
    jobs: str
    """The first few of them."""
    code: str = "other"
    """One of `reasons.SkipCode`."""
    facts: dict[str, Any] = field(default_factory=dict)


class Outcome(Tolerant, frozen=True, tag_field="type", tag="outcome", omit_defaults=False):
    """A command was accepted, and what it did is in the log."""

    changed: int = 0
    jobs: str = ""
    """The first few of the changed jobs."""
    skipped: tuple[Skipped, ...] = ()
    submissions: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    environment: str | None = None
    position: Position | None = None
    """The cause of every event that the command led to. None for a dry run."""
    blockers: tuple[dict[str, Any], ...] = ()
    """What would keep submitted or edited jobs from running, as the pool is now. The notes say it too."""


class Refusal(Tolerant, frozen=True, tag_field="type", tag="refusal"):
    """A command or a query was declined, and nothing changed."""

    code: RefusalCode
    message: str
    causes: tuple[str, ...] = ()
    """See `Refused.causes`."""

    @classmethod
    def of(cls, error: Refused) -> "Refusal":
        return cls(error.code, str(error)[: 4 * limits.REASON_CHARS], error.causes)

    @property
    def is_passing(self) -> bool:
        """Whether the same request may succeed in a moment."""
        return self.code in ("busy", "unavailable")

    def error(self) -> Refused:
        return Invalid(self.message) if self.code == "invalid" else Refused(self.code, self.message, self.causes)


Reply = Outcome | Refusal


def check_size(payload: bytes) -> None:
    if len(payload) > limits.COMMAND_BYTES:
        raise Invalid(
            f"the command takes {len(payload):,} bytes and the limit is {limits.COMMAND_BYTES:,}; "
            "split it into smaller ones"
        )
