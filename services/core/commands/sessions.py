"""Exec: a command inside a running job, or the reading of its output on its node."""

import msgspec

from jobtrail.events import limits
from jobtrail.events.catalog import ExecRequested
from jobtrail.events.commands import Exec
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import AttemptId
from jobtrail.events.spec import check_session
from jobtrail.events.steps import Steps
from jobtrail.events.versions import STREAMS
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import Decision, Skip, Tally
from jobtrail.services.core.commands.selection import Selection


def execute(state: PoolState, actor: str, command: Exec, now_us: int) -> Steps[Decision]:
    _check(command)

    def objection(_: Submission, job: Job) -> Skip | None:
        return None if job.state == "running" else Skip("conflict", "not_running")

    tally = Tally("enter")
    runs = yield from Selection(state, actor, command, tally, objection).runs(now_us)
    outcome = tally.outcome()
    if outcome.changed != 1:
        raise Refused("conflict", f"name one running job; {command.selector} has {outcome.changed:,}")
    [(span, submission, job)] = runs
    if command.argv and submission.owner != actor:
        raise Refused(
            "forbidden", f"only {submission.owner} can run a command in {span}, as it runs under that account"
        )
    assert job.node
    if STREAMS not in state.nodes[job.node].software.abilities:
        raise Refused("conflict", f"the worker on {job.node} is too old to let anybody into a job; upgrade it")
    attempt = AttemptId(span.submission, span.first, job.attempts)
    return Decision([ExecRequested(attempt, job.node, command.session, command.argv, command.reads)], outcome)


def _check(command: Exec) -> None:
    check_session(command.session)
    if bool(command.argv) == bool(command.reads) or command.argv[:1] == ("",):
        raise Invalid("give either a command to run or a file to read")
    if "\0" in "".join(command.argv):
        raise Invalid("an argument contains a NUL character")
    if (size := len(msgspec.json.encode(command.argv))) > limits.EXEC_BYTES:
        raise Invalid(f"the command takes {size:,} bytes; the limit is {limits.EXEC_BYTES:,}")
