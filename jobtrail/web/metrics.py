"""The pool's figures for Prometheus. Each scrape asks the pool, so nothing is counted here."""

from collections import Counter
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from jobtrail.client import Tally
from jobtrail.events.errors import Error
from jobtrail.events.queries import NodeState
from jobtrail.events.spec import FINAL_STATES, JOB_STATES
from jobtrail.web.pages import live_submissions
from jobtrail.web.visit import Visit

_LIVE_STATES = [state for state in JOB_STATES if state not in FINAL_STATES]


async def scrape(visit: Visit) -> bytes:
    """The figures in Prometheus's format. If a service is down, those had before it was needed, and `jobtrail_up 0`."""
    registry = CollectorRegistry()
    up = Gauge("jobtrail_up", "1 if the projector answers and a controller leads.", registry=registry)
    try:
        up.set(await _measure(visit, registry))
    except Error:
        up.set(0)
    return generate_latest(registry)


async def _measure(visit: Visit, registry: CollectorRegistry) -> bool:
    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"jobtrail_{name}", meaning, labels, registry=registry)

    status = await visit.pool.status()
    gauge("log_position", "The sequence of the log's last commit.").set(status.position)
    lag = gauge("view_lag_commits", "By how many commits a view is behind the log.", "view")
    for view, commits in status.lag.items():
        lag.labels(view).set(commits)

    tally = Tally.of(await live_submissions(visit))
    jobs = gauge("jobs", "Jobs that have not ended.", "state")
    for state in _LIVE_STATES:
        jobs.labels(state).set(tally.states.get(state, 0))
    gauge("jobs_held_by_system", "Jobs with a system hold.").set(tally.held_by_system)
    if not status.controller:
        return False

    listed = await visit.pool.nodes()
    nodes, states = gauge("nodes", "Nodes.", "state"), Counter(node.state for node in listed)
    for node_state in get_args(NodeState):
        nodes.labels(node_state).set(states[node_state])
    cpus = sum(node.cpus if node.state == "up" else node.cpus_used for node in listed)
    gauge("cpus", "CPUs of the nodes that are up, and those still in use on other nodes.").set(cpus)
    gauge("cpus_used", "CPUs that attempts hold.").set(sum(node.cpus_used for node in listed))

    standings = await visit.pool.priority()
    quota = gauge("group_quota_cpus", "A group's effective quota.", "group")
    used = gauge("group_used_cpus", "CPUs that a group's jobs hold.", "group")
    demand = gauge("group_demand_cpus", "CPUs of a group's running and pending jobs.", "group")
    for group in standings.groups:
        quota.labels(group.name).set(group.effective_quota)
        used.labels(group.name).set(group.used)
        demand.labels(group.name).set(group.demand)
    priority = gauge("user_priority", "A user's priority within a group. Higher goes first.", "user", "group")
    for user in standings.users:
        priority.labels(user.user, user.group or "").set(user.priority)
    return True
