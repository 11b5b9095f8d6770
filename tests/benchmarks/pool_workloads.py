"""The workloads on which HTCondor, Slurm and HyperQueue are measured too. Counts are checked after timing."""

import asyncio
import os
import random
import signal
import sys
import time
from contextlib import contextmanager
from statistics import median

import nats
import psutil

from tests.benchmarks.bare_bus import PAYLOAD, bare_bus
from tests.benchmarks.measure import (
    PARKED,
    call,
    figure,
    fresh_pool,
    program,
    queued,
    rate,
    resident_mib,
    run_true,
    spread,
    timed,
)

BULK = 100_000
REST_S = 10
AFTER_A_CALL_S = 0.1  # in which the warm process makes its next fork, at the cost of whatever is timed then
RUNS = 5
JOBTRAIL = program("jobtrail")
SUBMIT_PARKED = JOBTRAIL, "submit", "--hold", "--cpus", 9, "--output", "/dev/null"


def submit_one(jobs=500, by_cli=50):
    async def submit_all():
        async with pool.connect() as client:
            return await rate(lambda _: client.submit(["/bin/true"], hold=True, **PARKED), jobs)

    def submit_all_blocking():
        return jobs / sum(timed(client.submit, ["/bin/true"], hold=True, **PARKED) for _ in range(jobs))

    for name, run in (("api", lambda: asyncio.run(submit_all())), ("api-blocking", submit_all_blocking)):
        with fresh_pool() as (pool, client):
            rates = [run() for _ in range(RUNS)]
            assert queued(client) == jobs * RUNS
        yield spread(name, rates, "jobs/s")
    with fresh_pool() as (pool, client):
        seconds = sum(call(pool, *SUBMIT_PARKED, "--", "/bin/true") for _ in range(by_cli))
        assert queued(client) == by_cli
    yield figure("cli", by_cli / seconds, "jobs/s")


@contextmanager
def large_queue():
    with fresh_pool() as (pool, client):
        client.submit(["/bin/true"], count=BULK, hold=True, **PARKED)
        time.sleep(REST_S)
        yield pool, client


def submit_bulk():
    with fresh_pool() as (pool, client):
        acknowledged = call(pool, *SUBMIT_PARKED, "--count", BULK, "--", "/bin/true")
        listable = acknowledged + timed(client.show, f"1.{BULK - 1}")
        time.sleep(AFTER_A_CALL_S)
        client.show("1.0")
        by_api = timed(lambda: client.show(f"{client.submit(['/bin/true'], count=BULK, **PARKED).id}.{BULK - 1}"))
        assert len(client.queue()) == 2 * BULK
    yield figure("acknowledged", acknowledged, "s", jobs=BULK)
    yield figure("materialised", listable, "s", jobs=BULK)
    yield figure("materialised-api", by_api, "s", jobs=BULK)


def sweep():
    """The large queue, where every job has parameters of its own."""
    with fresh_pool() as (pool, client):
        rows = [{"sample": f"sample-{index}.dat"} for index in range(BULK)]
        seconds = timed(client.submit, ["/bin/true", "{sample}"], each=rows, hold=True, **PARKED)
        yield figure("acknowledged", seconds, "s", jobs=BULK)
        yield figure("materialised", seconds + timed(client.show, f"1.{BULK - 1}"), "s", jobs=BULK)
        assert queued(client) == BULK
        yield figure("rss", resident_mib(pool.pids()["controller"]), "MiB", jobs=BULK)
        yield spread("list", [call(pool, JOBTRAIL, "queue") for _ in range(3)], "s", jobs=BULK)


def memory():
    with large_queue() as (pool, client):
        yield figure("rss", resident_mib(pool.pids()["controller"]), "MiB", jobs=BULK)
        yield figure("rss-all", sum(resident_mib(process.pid) for process in pool.processes()), "MiB", jobs=BULK)
        assert queued(client) == BULK


def query():
    with large_queue() as (pool, _):
        yield spread("list", [call(pool, JOBTRAIL, "queue") for _ in range(3)], "s", jobs=BULK)
        yield spread("show-one", [call(pool, JOBTRAIL, "show", f"1.{BULK // 2}") for _ in range(5)], "s", jobs=BULK)
        assert len(pool.run("queue").stdout.splitlines()) > BULK


def hold_release(jobs=50):
    async def by_api(address):
        """Each run beside one on the bare bus, so that both meet the same noise."""
        async with pool.connect() as client, await nats.connect(address) as bare:

            async def change(number):
                outcome = await (client.hold if number < jobs else client.release)(f"1.{number % jobs}")
                assert outcome.changed == 1

            async def ask(_):
                await bare.request("ask", PAYLOAD, 10)

            return zip(
                *[(await rate(change, 2 * jobs), await rate(ask, 2 * jobs)) for _ in range(4 * RUNS)], strict=True
            )

    with fresh_pool() as (pool, client), bare_bus() as address:
        client.submit(["/bin/true"], count=jobs, **PARKED)
        for verb, held in (("hold", jobs), ("release", 0)):
            yield spread(f"cli-{verb}", [1000 * call(pool, JOBTRAIL, verb, f"1.{job}") for job in range(jobs)], "ms")
            assert len(client.queue(state="held")) == held
        ours, bare = asyncio.run(by_api(address))
        yield spread("api", ours, "ops/s")
        yield spread("bare-bus", bare, "ops/s")
        changes = [(verb, f"1.{job}") for verb in (client.hold, client.release) for job in range(jobs)]
        rates = [len(changes) / sum(timed(*change) for change in changes) for _ in range(4 * RUNS)]
        yield spread("api-blocking", rates, "ops/s")
        assert len(client.history("1.0", type="held")) == 1 + 8 * RUNS
    with large_queue() as (pool, client):
        ways = {"": lambda verb: call(pool, JOBTRAIL, verb, 1), "-api": lambda verb: timed(getattr(client, verb), 1)}
        for suffix, seconds in ways.items():
            for verb, state in (("release", "pending"), ("hold", "held")):
                yield figure(f"bulk-{verb}{suffix}", seconds(verb), "s", jobs=BULK)
                time.sleep(0 if suffix else AFTER_A_CALL_S)
                assert client.summary()[0].states == {state: BULK}


def in_flight(commands=10_000, at_once=256):
    """Each run has the machine to itself, as a pool goes on with its views and snapshots after a flood."""

    async def of_pool(name):
        async with pool.connect() as client:
            actions = {
                "submit": lambda _: client.submit(["/bin/true"], hold=True, **PARKED),
                "hold": lambda number: client.hold(f"1.{number}"),
            }
            await client.submit(["/bin/true"], count=commands, **PARKED)
            speed = await rate(actions[name], commands, at_once)
            assert len(await client.queue(state="held")) == commands
            return speed

    async def of_bare_bus():
        async with await nats.connect(address) as bare:
            return await rate(lambda _: bare.request("ask", PAYLOAD, 10), commands, at_once)

    rates = {"submit": [], "hold": [], "bare-bus": []}
    for _ in range(RUNS):
        for name in ("submit", "hold"):
            with fresh_pool() as (pool, _):
                rates[name].append(asyncio.run(of_pool(name)))
        with bare_bus() as address:
            rates["bare-bus"].append(asyncio.run(of_bare_bus()))
    for name, values in rates.items():
        yield spread(name, values, "ops/s", in_flight=at_once)


def restart():
    with large_queue() as (pool, _):
        yield from after_a_kill(pool)


def after_a_kill(pool, last=20):
    for _ in range(last):
        call(pool, *SUBMIT_PARKED, "--", "/bin/true")
    controller, start = pool.pids()["controller"], time.perf_counter()
    os.kill(controller, signal.SIGKILL)
    # A listing would prove nothing, as the projector answers it. Only a controller can say what it would release.
    [outcome] = pool.rows("release", "--all", "--dry-run")
    yield figure("recovered", time.perf_counter() - start, "s", jobs=BULK)
    yield figure("lost", BULK + last - outcome["changed"], "jobs", of=last)
    assert pool.pids()["controller"] != controller


def throughput(jobs=2000):
    rates = []
    for _ in range(RUNS):
        with fresh_pool() as (_, client):
            rates.append(jobs / run_true(client, jobs))
    yield spread("rate", rates, "jobs/s", completed=jobs)


def start_latency(runs=15):
    async def delay_ms(client, script, fifo):
        await asyncio.sleep(chance.uniform(1, 3))
        written, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_reader(fifo, written.set)
        start = time.perf_counter()
        submission = await client.submit([script], output="/dev/null")
        await asyncio.wait_for(written.wait(), 10)
        seconds = time.perf_counter() - start
        loop.remove_reader(fifo)
        assert os.read(fifo, 10) == b"\n"
        await client.wait(submission)
        return 1000 * seconds

    async def run():
        os.mkfifo(path := pool.work / "fifo")
        (script := pool.work / "job.sh").write_text(f"#!/bin/sh\necho > {path}\n")
        script.chmod(0o755)
        with path.open("r+b", buffering=0) as fifo:
            async with pool.connect() as client:
                return [await delay_ms(client, script, fifo.fileno()) for _ in range(runs)]

    chance = random.Random(0)
    with fresh_pool() as (pool, _):
        yield spread("median", asyncio.run(run()), "ms")


def wait_latency(runs=15, waiters=2000, rest_s=20):
    """From a job's last act until `wait` returns; then again, and at rest, while many others wait."""

    async def delay_ms(client, fifo):
        submission = await client.submit(["sh", "-c", f"read line < {fifo.name}"], output="/dev/null")
        waiting = asyncio.create_task(client.wait(submission))
        await asyncio.sleep(chance.uniform(1, 3))
        start = time.perf_counter()
        fifo.write(b"\n")
        assert (await waiting).ok
        return 1000 * (time.perf_counter() - start)

    async def run(fifo):
        async with pool.connect() as client, pool.connect() as crowd:
            alone = [await delay_ms(client, fifo) for _ in range(runs)]
            parked, others = await client.submit(["/bin/true"], count=waiters, **PARKED), []
            for index in range(waiters):
                others.append(asyncio.create_task(crowd.wait(f"{parked.id}.{index}")))
                await asyncio.sleep(0.005)
            projector.cpu_percent()
            await asyncio.sleep(rest_s)
            at_rest = projector.cpu_percent()
            crowded = [await delay_ms(client, fifo) for _ in range(runs)]
            await client.remove(parked)
            await asyncio.gather(*others)
        return (
            spread("alone", alone, "ms"),
            spread("beside-others", crowded, "ms", waiters=waiters),
            figure("projector-cpu", at_rest, "% of a core", waiters=waiters),
        )

    chance = random.Random(0)
    with fresh_pool() as (pool, _):
        projector = psutil.Process(pool.pids()["projector"])
        os.mkfifo(path := pool.work / "fifo")
        with path.open("r+b", buffering=0) as fifo:
            yield from asyncio.run(run(fifo))


def start_up(runs=30):
    """One call of each kind, in turn with a Python that only imports what any client must."""
    with fresh_pool() as (pool, client):
        client.submit(["/bin/true"], **PARKED)
        pool.run("shims", shims := pool.work / "shims")
        (pool.work / "job.sub").write_text("executable = /bin/true\nhold = true\nqueue\n")
        (pool.work / "job.sh").write_text("#!/bin/sh\n#SBATCH --hold\n#PBS -h\ntrue\n")
        calls = {
            "imports": (sys.executable, "-c", "import nats, msgspec, click"),
            "submit": (JOBTRAIL, "submit", "--hold", "--", "/bin/true"),
            "hold": (JOBTRAIL, "hold", 1),
            "queue": (JOBTRAIL, "queue", 1),
            "show": (JOBTRAIL, "show", 1),
            "sbatch": (shims / "sbatch", "job.sh"),
            "squeue": (shims / "squeue", "--jobs", 1),
            "condor_submit": (shims / "condor_submit", "job.sub"),
            "condor_q": (shims / "condor_q", 1),
            "qsub": (shims / "qsub", "job.sh"),
        }
        rounds = [{name: 1000 * call(pool, *argv) for name, argv in calls.items()} for _ in range(runs)]
    for name in calls:
        ratio = median(each[name] / each["imports"] for each in rounds)
        yield spread(name, [each[name] for each in rounds], "ms", ratio=round(ratio, 2))


WORKLOADS = {
    "submit-one": submit_one,
    "submit-bulk": submit_bulk,
    "sweep": sweep,
    "hold-release": hold_release,
    "in-flight": in_flight,
    "query": query,
    "memory": memory,
    "restart": restart,
    "run-true": throughput,
    "start-latency": start_latency,
    "wait": wait_latency,
    "start-up": start_up,
}
