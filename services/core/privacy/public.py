"""The texts that everybody may see. Any other is hidden, so a field or an answer that is not named here is private."""

from msgspec import Struct

from jobtrail.events import catalog, queries, reasons
from jobtrail.events.commands import Outcome, Skipped
from jobtrail.events.nodes import Allocation, NodeSpec
from jobtrail.events.policy import Policy
from jobtrail.events.reservations import Reservation
from jobtrail.events.selector import Selector
from jobtrail.events.spec import Dependency, JobSpec
from jobtrail.events.spread import Spread
from jobtrail.events.versions import Software
from jobtrail.events.workers import Incarnation, StepRecord

RECORDS: frozenset[type[Struct]] = frozenset({
    Allocation, Incarnation, NodeSpec, Policy, Reservation, Software, reasons.Preempted,
    queries.Clocks, queries.Filesystems, queries.PoolStatus, queries.Reservations, queries.Standings, queries.Tokens,
    queries.UsageAnswer, queries.Users,
    queries.PoolHealth,  # which is made from the nodes as a stranger sees them
    Selector,  # of a page, which repeats the asker's own
})  # fmt: skip
"""These describe the pool, and quote no job."""

_FIELDS: dict[type[Struct], str] = {
    JobSpec: "resources group partition reservation qos",
    Dependency: "jobs",
    Spread: "per_task required_nodes",
    StepRecord: "nodes",
    Outcome: "jobs",
    Skipped: "jobs code",
    reasons.Interruption: "by",
    reasons.RuleFired: "rule",
    reasons.DependencyFailed: "jobs",
    reasons.MaxFails: "last_job",
    reasons.TooManyLosses: "last_node",
    reasons.ReservationOver: "reservation",
    reasons.DagStuck: "job",
    catalog.BaseEvent: "actor node user",
    catalog.WriterStarted: "host",
    catalog.Commanded: "command",
    catalog.CommandRefused: "command",
    catalog.PolicyApplied: "fields",
    catalog.UserAdded: "unix_user",
    catalog.PasswordAdded: "login",
    catalog.UnixGroupsSeen: "groups",
    catalog.TokenCreated: "token",
    catalog.TokenRevoked: "token",
    catalog.NodeAdmitted: "token",
    catalog.NodeAccountsChanged: "missing",
    catalog.Submitted: "owner",
    catalog.Reopened: "failed_on",
    catalog.Edited: "fields",
    catalog.Claimed: "limits",
    catalog.Matched: "limits qos",
    catalog.Started: "cores",
    catalog.ShareReady: "cores",
    catalog.Requeued: "at_fault",
    queries.JobRun: "owner node ending phase stop blocker",
    queries.HoldRecord: "actor why",
    queries.SubmissionSummary: "owner",
    queries.HistoryEntry: "type actor node",
    queries.CommandRecord: "actor",
    queries.Explanation: "id",
    queries.NodesPage: "next",
    queries.NodeRow: "name resources used attributes memory_control closed_to version abilities controls filesystem "
    "lacks_accounts_of",
}

DETAILS = frozenset({
    "abilities", "at_fault", "attempt", "by", "claimant", "code", "cores", "end", "ending", "expires", "failed",
    "failed_in", "fields", "for_job", "for_user", "gpus", "group", "groups", "hook", "hosts", "jobs", "kind", "kinds",
    "login", "lowered_limits", "missing", "nodes", "not_before", "override", "owner", "partition", "phase", "qos",
    "reads", "reservation", "resources", "rule", "start", "stop", "token", "unix_user", "until", "user", "version",
    "victim",
})  # fmt: skip
"""The keys of a history entry's `details`, which has no type to go by."""

RECORDS_IN_DETAILS = frozenset({"after", "evidence", "hook_failure", "returned", "software", "steps", "why"})
"""The details whose own keys are ours, and not a user's. Each of those is judged like any other."""


def fields_of(record: type[Struct]) -> set[str]:
    """A record's public fields, with those of its bases."""
    return {name for base in record.__mro__ for name in _FIELDS.get(base, "").split()}
