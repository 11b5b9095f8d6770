"""The client on a real bus, with the test in the controller's place so that it can withhold and refuse."""

import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest
from msgspec.structs import replace

import jobtrail
from jobtrail.client import link
from jobtrail.events import subjects
from jobtrail.events.commands import Command, Outcome, Refusal
from jobtrail.events.transport.bus import connected

ACCEPTED = Outcome(changed=1, submissions=(7,), environment="stored")


@pytest.fixture
def connect(bus, tmp_path):
    def connect(timeout=30, **changes):
        (path := tmp_path / "profile.json").write_bytes(msgspec.json.encode(replace(bus.admin, **changes)))
        return jobtrail.connect(path, timeout=timeout)

    return connect


@asynccontextmanager
async def controller(bus, *replies):
    """Gives the replies in turn, then the last for ever; None is silence. Yields the list of what it has heard."""
    heard = []

    async def answer(message):
        heard.append(message.data)
        if reply := replies[min(len(heard), len(replies)) - 1]:
            await message.respond(msgspec.json.encode(reply))

    async with connected(bus.controller.front, patience_s=30) as client:
        await client.subscribe(subjects.COMMANDS, cb=answer)
        await client.flush()
        await client.flush()  # the first one's ping can overtake the subscription
        yield heard


def decoded(heard):
    return [msgspec.json.decode(payload, type=Command) for payload in heard]


async def test_the_same_bytes_are_sent_until_they_are_answered(bus, connect):
    replies = None, Refusal("busy", "later"), Refusal("unavailable", "later"), ACCEPTED
    async with controller(bus, *replies) as heard, connect() as pool:
        assert (await pool.submit(["true"])).id == 7
    assert len(heard) >= 4
    assert len(set(heard)) == 1


async def test_a_command_outlasts_the_bus_and_the_lack_of_a_controller(bus, connect):
    async with connect() as pool:
        bus.kill()
        submitting = asyncio.create_task(pool.submit(["true"]))
        bus.start()
        async with controller(bus, ACCEPTED):
            assert (await submitting).id == 7


async def test_giving_up_says_whether_the_command_may_have_been_applied(bus, connect):
    async with connect(timeout=1.5) as pool:
        with pytest.raises(jobtrail.Unreachable, match=r"no controller is running.*Nothing was changed"):
            await pool.remove(1)
        async with controller(bus, None):
            with pytest.raises(jobtrail.Unreachable, match=r"may have been submitted.*jobtrail show last"):
                await pool.submit(["true"])


@pytest.mark.parametrize("code", ["unavailable", "busy"])
async def test_one_controllers_refusal_does_not_vouch_for_another(bus, connect, code):
    replaced, successor = controller(bus, Refusal(code, "later")), controller(bus, None)
    async with replaced, successor as taken, connect(timeout=1.5) as pool:
        with pytest.raises(jobtrail.Unreachable, match="may have been applied"):
            await pool.remove(1)
    assert taken


async def test_the_spools_refusal_does_not_deny_an_earlier_copy(bus, connect):
    async with connected(bus.controller.spool) as spool, connect() as pool:
        copies = await spool.subscribe(subjects.SPOOL)
        await spool.flush()
        submitting = asyncio.create_task(pool.submit(["true"], spool=True))
        await copies.next_msg(30)  # and nobody answers it
        await spool.jsm().add_stream(name=subjects.SPOOL_STREAM, subjects=[subjects.SPOOL], max_msg_size=1)
        with pytest.raises(jobtrail.Unreachable, match=r"did not take.*may have been spooled"):
            await submitting
        with pytest.raises(jobtrail.Refused, match="did not take") as caught:
            await pool.submit(["true"], spool=True)
    assert caught.value.code == "busy"


async def test_one_full_server_does_not_vouch_for_the_rest_of_a_cluster(bus, connect, monkeypatch):
    monkeypatch.setattr(link, "_not_spooled", lambda _: Refusal("full", "no room"))
    async with connected(bus.controller.spool) as spool, connect(servers=bus.admin.servers * 2) as pool:
        await spool.jsm().add_stream(name=subjects.SPOOL_STREAM, subjects=[subjects.SPOOL], max_msg_size=1)
        with pytest.raises(jobtrail.Unreachable, match=r"^no room.*may have been spooled"):
            await pool.submit(["true"], spool=True)


async def test_a_profile_without_an_inbox_is_named(bus, connect):
    with pytest.raises(jobtrail.Unreachable, match="inbox_prefix"):
        async with connect(inbox_prefix=""):
            pass


async def test_a_refusal_is_not_repeated(bus, connect):
    async with controller(bus, Refusal("not_found", "no such job")) as heard, connect() as pool:
        with pytest.raises(jobtrail.Refused, match="no such job") as caught:
            await pool.hold(1)
    assert (caught.value.code, len(heard)) == ("not_found", 1)


async def test_an_environment_travels_once_until_it_changes_or_is_lost(bus, connect, monkeypatch):
    monkeypatch.setenv("JOBTRAIL_JOB_ID", "1.0")
    monkeypatch.setenv("LATIN", "caf\udce9")
    replies = ACCEPTED, ACCEPTED, Refusal("missing_blob", "expired"), ACCEPTED
    async with controller(bus, *replies) as heard, connect() as pool:
        submissions = [await pool.submit(["true"]) for _ in range(3)]
        monkeypatch.setenv("NEW", "1")
        await pool.submit(["true"])
    first, second, lost, again, changed = decoded(dict.fromkeys(heard))
    assert "PATH" in first.env
    assert "JOBTRAIL_JOB_ID" not in first.env
    assert first.env["JOBTRAIL_BYTES_4c4154494e"] == "Y2Fm6Q=="
    assert [submission.notes for submission in submissions] == [()] * 3
    assert (second.env, second.spec.environment) == (None, "stored")
    assert (again.env, again.spec.environment) == (first.env, None)
    assert again.id != lost.id
    assert changed.env == first.env | {"NEW": "1"}


async def test_a_permission_error_is_not_a_timeout(bus, connect):
    async with controller(bus, ACCEPTED), connect(inbox_prefix="_INBOX.misconfigured") as pool:
        with pytest.raises(jobtrail.Refused, match=r"denies .* permission"):
            await pool.hold(1)


async def test_no_bus(bus, connect):
    bus.kill()
    with pytest.raises(jobtrail.Unreachable, match="no pool answers"):
        async with connect(timeout=1000):
            pass


async def test_bad_input_is_never_sent(bus, connect):
    async with controller(bus, ACCEPTED) as heard, connect() as pool:
        for call, message in [
            (pool.submit("sleep 60"), "as a list"),
            (pool.submit([]), "no command"),
            (pool.submit(["cat", "caf\udce9"]), "not valid UTF-8"),
            (pool.submit(["true"], count=0), "between 1 and"),
            (pool.submit(["true"], time="30"), "no unit"),
            (pool.submit(["true"], each=[{"a": "x" * 60_000}] * 200), "split it"),
            (pool.remove(), "say which jobs"),
            (pool.remove([], state="held"), "list of jobs is empty"),
            (pool.remove(all=True, node=[]), "empty list"),
            (pool.remove(12.10), "as text"),
            (pool.hold(1, reason="caf\udce9"), "not valid UTF-8"),
            (pool.edit(1), "say what to change"),
        ]:
            with pytest.raises(jobtrail.Invalid, match=message):
                await call
        with pytest.raises(TypeError, match="unexpected keyword 'stat'"):
            await pool.remove(all=True, stat="held")
    assert heard == []
