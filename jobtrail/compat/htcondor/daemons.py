"""The pool's controller, in the ads of the daemons whose work it does."""

import socket
from collections import Counter, defaultdict

from jobtrail.compat.htcondor.jobs import HELD, IDLE, RUNNING, Run
from jobtrail.compat.htcondor.plain_ads import Attributes, PlainAd
from jobtrail.events.queries import NodeRow

_COUNTS = {RUNNING: "RunningJobs", IDLE: "IdleJobs", HELD: "HeldJobs"}


def ads(runs: list[Run], nodes: list[NodeRow]) -> list[PlainAd]:
    host = socket.gethostname()  # as `condor_q` names the queue
    owners: dict[str, Counter[int]] = defaultdict(Counter)
    for run in runs:
        owners[run.jobs.owner][run.status] += run.span.size
    everybody: Counter[int] = sum(owners.values(), Counter())
    here: Attributes = {"Name": host, "Machine": host}
    totals = _counts(everybody, "Total") | {"TotalJobAds": everybody.total(), "NumUsers": len(owners)}
    return [
        PlainAd(here, {"MyType": "Collector", "HostsTotal": len(nodes)}, _counts(everybody)),
        PlainAd(here, {"MyType": "Scheduler"}, totals),
        PlainAd(here, {"MyType": "Negotiator"}),
        *(
            PlainAd(here, {"MyType": "Submitter", "Name": owner, "ScheddName": host}, _counts(counts))
            for owner, counts in sorted(owners.items())
        ),
        *(
            PlainAd({"MyType": "DaemonMaster", "Name": node.name, "Machine": node.name, "Version": node.version})
            for node in nodes
        ),
    ]


def _counts(counts: Counter[int], prefix: str = "") -> Attributes:
    return {prefix + name: counts[status] for status, name in _COUNTS.items()}
