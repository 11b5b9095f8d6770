"""Setting the pool's clock, and telling a user that theirs is wrong."""

from jobtrail.events.catalog import ClockSet
from jobtrail.events.commands import Command, CreateReservation, Edit, ModifyReservation, Outcome, Resubmit, Submit
from jobtrail.events.ids import SECOND_US
from jobtrail.events.wording import format_skew, format_time
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.users import check_admin

_WORTH_A_NOTE_US = 60 * SECOND_US


def set_clock(state: PoolState, actor: str, now_us: int, skew_us: int) -> Decision:
    """Sets the pool's clock to the leader's wall clock, which is `skew_us` ahead of it."""
    check_admin(state, actor, "set the pool's clock")
    if not skew_us:
        return Decision([], Outcome())
    note = f"the pool's time goes from {format_time(now_us)} to {format_time(now_us + skew_us)}"
    return Decision([ClockSet(skew_us)], Outcome(1, notes=(note,)))


def skew_notes(command: Command, skew_us: int) -> list[str]:
    """A note for a sender whose clock is `skew_us` ahead of the pool's, if the command names a time.

    A time like `+2h` was worked out on the sender's clock.
    """
    if abs(skew_us) < _WORTH_A_NOTE_US or not _names_a_time(command):
        return []
    return [f"this machine's clock is {format_skew(skew_us)} the pool's, and the times given count by the pool's"]


def _names_a_time(command: Command) -> bool:
    match command:
        case Submit():
            return command.spec.begin_us is not None
        case Edit() | Resubmit():
            return isinstance(command.change.begin_us, int)
    return isinstance(command, CreateReservation | ModifyReservation)
