"""Commands and queries as a client in any language sends them: JSON over a bare NATS connection."""

from functools import partial

import pytest

from jobtrail.events import limits, subjects
from jobtrail.events.profile import find_profile
from jobtrail.events.transport.bus import connected
from tests.support.harness import raw_request
from tests.support.waiting import PATIENCE_S

SPEC = {"argv": ["true"], "cwd": "/", "output": "/dev/null"}
HUGE = 2**63


@pytest.fixture(scope="module")
def pool(shared_pool):
    """Job 1.0 has completed, 2.0 is removed and 3.0 is held."""
    with shared_pool.connect_sync() as client:
        assert client.wait(client.submit(["true"], cwd=shared_pool.work), timeout=PATIENCE_S).ok
        client.remove(client.submit(["true"], hold=True))
        client.submit(["true"], hold=True)
    return shared_pool


class Raw:
    def __init__(self, client, user):
        self.command = partial(raw_request, client, subjects.command(user))
        self.query = partial(raw_request, client, subjects.query(user))

    async def standing(self):
        return (await self.query({"type": "history"}))["entries"], await self.query({"type": "summary"})


@pytest.fixture
async def raw(pool):
    profile, pids = find_profile(pool.profile_path), pool.pids()
    async with connected(profile) as client:
        yield Raw(client, profile.user)
    assert pool.pids() == pids


def submit(spec=None, **fields):
    return {"type": "submit", "spec": SPEC | (spec or {}), "hold": True, **fields}


def on(kind, *ids, **fields):
    return {"type": kind, "selector": {"ids": ids}, **fields}


def not_messages(what):
    return {
        "empty": (b"", "invalid", f"not a valid {what}"),
        "not JSON": (b"hold 1", "invalid", f"not a valid {what}"),
        "cut short": (b'{"type": "', "invalid", f"not a valid {what}"),
        "not UTF-8": (b'{"type": "caf\xe9"}', "invalid", f"not a valid {what}"),
        "not an object": ([1], "invalid", "Expected `object`"),
        "deeply nested": (b'{"x":' + b"[" * 100_000, "invalid", f"not a valid {what}"),
        "no type": ({}, "invalid", "`type`"),
        "unknown type": ({"type": "explode"}, "invalid", "explode"),
        "oversized": (b" " * (limits.COMMAND_BYTES + 1), "invalid", f"{limits.COMMAND_BYTES:,}"),
    }


BAD_COMMANDS = not_messages("command") | {
    "a query": ({"type": "jobs"}, "invalid", "jobs"),
    "unknown field": (submit(actor="somebody"), "invalid", "actor"),
    "wrong type": (submit(count="3"), "invalid", "count"),
    "no program": (submit({"argv": []}), "invalid", "no command"),
    "relative folder": (submit({"cwd": "here"}), "invalid", "absolute"),
    "NUL": (submit({"argv": ["a\0b"]}), "invalid", "NUL"),
    "large spec": (submit({"argv": ["x" * limits.SPEC_BYTES]}), "invalid", f"{limits.SPEC_BYTES:,}"),
    "large environment": (submit(env={"A": "x" * limits.ENVIRONMENT_BYTES}), "invalid", "environment"),
    "unknown environment": (submit({"environment": "0" * 32}), "missing_blob", "`env`"),
    "negative CPUs": (submit({"resources": {"cpus": -1}}), "invalid", "cpus"),
    "huge priority": (submit({"priority": HUGE}), "invalid", "priority"),
    "huge throttle": (submit(count=2, throttle=HUGE), "invalid", "throttle"),
    "no jobs": (submit(count=0), "invalid", "10,000,000"),
    "too many jobs": (submit(count=10_000_001), "invalid", "10,000,000"),
    "too long an array": (submit(array="0-10000000"), "invalid", "10,000,000"),
    "short row": (submit(sweep={"columns": ["a", "b"], "rows": [["1"]]}), "invalid", "row"),
    "malformed id": (submit(id="7"), "invalid", "Unix milliseconds"),
    "old id": (submit(id="1000-a"), "invalid", "clock"),
    "long reason": (on("hold", "3", reason="x" * 2000), "invalid", "1,024"),
    "no selection": (on("remove"), "invalid", "no jobs are selected"),
    "malformed job": (on("remove", "3.x"), "invalid", "3.x"),
    "unknown submission": (on("remove", "3", "999"), "not_found", "999"),
    "unknown job": (on("release", "3.1"), "not_found", "3.1"),
    "resubmit unknown": (on("resubmit", "999"), "not_found", "999"),
    "resubmit huge cause": ({"type": "resubmit", "cause": [HUGE, 0]}, "invalid", "range"),
    "hold completed": (on("hold", "1"), "conflict", "completed"),
    "remove completed": (on("remove", "1"), "conflict", "completed"),
    "resubmit completed": (on("resubmit", "1"), "conflict", "completed"),
    "release removed": (on("release", "2"), "conflict", "removed"),
    "edit removed": (on("edit", "2", change={"priority": 1}), "conflict", "removed"),
    "edit to no CPUs": (on("edit", "3", change={"resources": {"cpus": 0}}), "invalid", "cpus"),
}

BAD_QUERIES = not_messages("query") | {
    "a command": (on("remove", "3"), "invalid", "remove"),
    "unknown field": ({"type": "jobs", "sql": "1"}, "invalid", "sql"),
    "unknown state": ({"type": "jobs", "selector": {"states": ["asleep"]}}, "invalid", "asleep"),
    "malformed job": (on("jobs", "1' OR '1"), "invalid", "does not name jobs"),
    "unknown job": (on("jobs", "3.1"), "not_found", "3.1"),
    "summary of unknown": (on("summary", "999"), "not_found", "999"),
    "history of unknown": (on("history", "999"), "not_found", "999"),
    "why of unknown": ({"type": "why", "job": "999"}, "not_found", "999"),
    "unknown event": ({"type": "history", "types": ["vanished"]}, "invalid", "vanished"),
    "unknown node": ({"type": "nodes", "name": "nowhere"}, "not_found", "nowhere"),
    "huge time": ({"type": "history", "since_us": HUGE}, "invalid", "range"),
    "huge cursor": ({"type": "history", "after": [HUGE, 0]}, "invalid", "range"),
}


async def assert_refused(raw, send, body, code, cause):
    before = await raw.standing()
    reply = await send(body)
    assert (reply["type"], reply.get("code")) == ("refusal", code), reply
    assert cause in reply["message"]
    assert await raw.standing() == before


@pytest.mark.parametrize("case", BAD_COMMANDS)
async def test_a_bad_command_is_refused_and_changes_nothing(raw, case):
    await assert_refused(raw, raw.command, *BAD_COMMANDS[case])


@pytest.mark.parametrize("case", BAD_QUERIES)
async def test_a_bad_query_is_refused_and_changes_nothing(raw, case):
    await assert_refused(raw, raw.query, *BAD_QUERIES[case])


@pytest.mark.parametrize("count", [1_000_000, limits.JOBS_PER_SUBMISSION])
async def test_millions_of_jobs_are_accepted_and_each_can_be_addressed(raw, count):
    outcome = await raw.command(submit(count=count))
    assert outcome["changed"] == count
    [number] = outcome["submissions"]
    assert (await raw.command(on("remove", f"{number}.{count // 2}")))["changed"] == 1
    [row] = (await raw.query(on("summary", str(number))))["rows"]
    assert {state: n for state, n in row["states"].items() if n} == {"held": count - 1, "removed": 1}
