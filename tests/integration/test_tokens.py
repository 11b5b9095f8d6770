"""Workers that join by a token, on a local pool over TLS. `tests/released` has three servers."""

import stat

import msgspec
import pytest
from msgspec.structs import replace

from jobtrail.events import subjects
from jobtrail.events.tokens import Token
from jobtrail.events.transport.bus import LoginRejected, connected
from tests.support.cluster import certify
from tests.support.live_files import files_holding
from tests.support.pool import LocalPool, assert_denied, wait_until, wait_until_async

pytestmark = pytest.mark.slow

UNTIL_GO = ("sh", "-c", "touch began; until [ -e go ]; do sleep 0.05; done")


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    with LocalPool(folder) as pool:
        pool.up("--no-worker", "--listen", "127.0.0.1", *certify(folder / "tls", "127.0.0.1"))
        pool.run("token", "create", "--expires", "1h", "--name", "first", "--output", "first")
        yield pool
        print(pool.logs())


def create(pool, name, expires="1h"):
    with pool.connect_sync() as client:
        client.create_token(pool.work / name, expires=expires, name=name)


def elsewhere(pool):
    """The environment of a machine that has no pool and no profile."""
    return {"JOBTRAIL_HOME": str(pool.work.parent / "elsewhere")}


def start_worker(pool, token, node):
    return pool.start_worker(node, "--token", token, "--cpus", 1, env=elsewhere(pool))


def refusal(pool, token, node):
    done = pool.run("worker", "--token", token, "--name", node, env=elsewhere(pool), check=False, timeout=30)
    assert done.returncode != 0 and "Traceback" not in done.stderr
    return done.stderr


def test_a_job_outlasts_a_restart_of_the_bus_and_the_controller_and_a_worker_leaves_once_revoked(pool):
    create(pool, "lab")
    worker = start_worker(pool, "lab", "n1")
    with pool.connect_sync() as client:
        job = client.submit(UNTIL_GO, cwd=pool.work)
        wait_until((pool.work / "began").exists)
        pool.kill("controller")
        pool.kill("bus")
        (pool.work / "go").touch()
        client.wait(job, timeout=60)
        assert [(row.state, row.attempts) for row in client.show([job])] == [("completed", 1)]
        revocation = client.revoke_token("lab").position
        assert worker.wait(30) != 0 and "the token lab was revoked" in worker.log.read_text()
        assert client.tokens()[-1].state == "revoked"
        assert client.tokens(at=f"{revocation.sequence - 1}:0")[-1].state == "valid"
    assert "the token lab was revoked" in refusal(pool, "lab", "n1")
    pool.run("verify")


def test_the_secret_is_in_a_private_file_alone(pool):
    assert stat.S_IMODE((pool.work / "first").stat().st_mode) == 0o600
    assert files_holding(pool.home, Token.read(pool.work / "first").secret) == []
    assert pool.rows("history", "--type", "token_created")[0]["details"]["token"] == "first"


def test_an_expired_token_says_so(pool):
    create(pool, "brief", "1s")
    with pool.connect_sync() as client:
        wait_until(lambda: client.tokens()[-1].state == "expired")
    assert "the token brief expired at" in refusal(pool, "brief", "n2")


def test_an_unknown_token_says_so(pool):
    known = Token.read(pool.work / "first")
    unknown = Token.new("first", known.asking_profile(), known.unix_user)
    (pool.work / "unknown").write_bytes(msgspec.json.encode(unknown))
    assert "does not know the token first" in refusal(pool, "unknown", "n3")


async def test_a_token_gives_a_nodes_rights_and_no_more(pool):
    token = Token.read(pool.work / "first")
    others = [subjects.nudge("n5"), f"{subjects.inbox_prefix('node:n5')}.>", subjects.CALLOUT]
    publish = [subjects.worker("n5"), subjects.command("root"), subjects.LOG, subjects.admission("other")]
    await assert_denied(token.node_profile("n4"), publish, others)
    await assert_denied(token.asking_profile(), [*publish, subjects.worker("n4")], others)
    with pytest.raises(LoginRejected):
        async with connected(replace(token.node_profile("n4"), user="ana")):
            pass


def test_a_node_with_a_login_of_its_own_keeps_its_name(pool):
    pool.run("node", "enrol", "own", "--out", "own.json")
    assert "the node own has a login of its own" in refusal(pool, "first", "own")


async def test_a_revocation_closes_a_connection_that_ignores_it(pool):
    pool.run("token", "create", "--expires", "1h", "--name", "deaf", "--output", "deaf")
    async with connected(Token.read(pool.work / "deaf").node_profile("n6")) as client:
        pool.run("token", "revoke", "deaf")
        await wait_until_async(lambda: client.is_closed)
