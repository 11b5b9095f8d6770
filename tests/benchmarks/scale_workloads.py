"""Whether costs stay flat as a pool grows, ages, or has nothing to do."""

import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import msgspec
import psutil

from jobtrail.events.ids import node_actor
from jobtrail.services.admin.bus import registry
from jobtrail.services.runtime.home import Home
from tests.benchmarks import crowd
from tests.benchmarks.measure import (
    PARKED,
    call,
    figure,
    fresh_pool,
    in_turns,
    program,
    queued,
    resident_mib,
    run_true,
    spread,
    timed,
)
from tests.support.waiting import wait_until

WARM_UP = 1000
"""Jobs that start a node's shepherds."""


@contextmanager
def simulated_workers(pool, count):
    home, logins = Home(pool.home), [node_actor(f"n{number:04}") for number in range(count)]
    with registry.editing(home) as known:
        for login in logins:
            known.add(login)
    with subprocess.Popen(
        [sys.executable, "-m", crowd.__name__],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as workers:
        try:
            workers.stdin.write(msgspec.json.encode([known.profile(login) for login in logins]))
            workers.stdin.close()
            assert workers.stdout.readline()
            yield
            assert workers.poll() is None
        finally:
            workers.kill()


def scale(jobs=1_000_000, submissions=1000, workers=2000, seconds=90):
    delays, memory = [], []

    async def life_of_a_job(commands, due_s):
        submission = await commands.submit(["/bin/true"], output="/dev/null")
        for change in (commands.hold, commands.release, commands.remove):
            delays.append(1000 * ((now_s := time.perf_counter()) - due_s))
            due_s = now_s
            assert (await change(submission)).changed == 1
        delays.append(1000 * (time.perf_counter() - due_s))

    async def send_commands(period_s=0.05):
        """On a fixed schedule, so that a stall counts once for each command that it delays."""
        async with pool.connect() as commands, asyncio.TaskGroup() as tasks:
            start_s = time.perf_counter()
            for number in range(round(seconds / period_s)):
                await asyncio.sleep((due_s := start_s + number * period_s) - time.perf_counter())
                tasks.create_task(life_of_a_job(commands, due_s))

    def watch_memory():
        """With the process that makes its snapshots. Until its exec, that one shows the controller's own memory."""
        with suppress(psutil.NoSuchProcess):
            children = [child for child in controller.children() if child.cmdline() != controller.cmdline()]
            memory.append(sum(resident_mib(each.pid) for each in (controller, *children)))

    def count(state):
        return sum(row.states.get(state, 0) for row in client.summary(list(range(1, submissions + 1))))

    with fresh_pool("--no-worker") as (pool, client), simulated_workers(pool, workers):
        for number in range(submissions):
            client.submit(["/bin/true"], count=jobs // submissions, memory=f"{1000 + number % 20}M", output="/dev/null")
        wait_until(lambda: count("running") >= workers * crowd.CPUS - 100, timeout=300)
        time.sleep(crowd.JOB_S[0])  # from then on jobs end
        controller = psutil.Process(pool.pids()["controller"])
        controller.cpu_percent()
        with ThreadPoolExecutor() as threads:
            sending = threads.submit(asyncio.run, send_commands())
            while wait([sending], 0.5).not_done:
                watch_memory()
            sending.result()
        facts = {"jobs": jobs, "workers": workers, "commands": len(delays), "completed": count("completed")}
        yield figure("command-median", median(delays), "ms", **facts)
        yield figure("command-p99", quantiles(delays, n=100)[-1], "ms", longest=round(max(delays)))
        yield figure("rss", max(memory), "MiB")
        yield figure("controller-cpu", controller.cpu_percent(), "% of a core")
        assert facts["completed"]
        assert [node.state for node in client.nodes()] == ["up"] * workers
        assert not client.history(type="node_lost")


def growth(turns=2, to_run=3000, to_list=100_000):
    """The time that ten times the jobs take, as a multiple. What either pays only once is left out.

    The sizes take turns, and each large run is set against the small ones on either side, so that drift cancels.
    """

    def run(jobs):
        with fresh_pool() as (_, client):
            run_true(client, WARM_UP)
            return run_true(client, jobs)

    def submit_and_list(jobs):
        with fresh_pool() as (pool, client):
            listing = partial(call, pool, program("jobtrail"), "queue")
            start_up_s = median(listing() for _ in range(5))
            seconds = timed(client.submit, ["/bin/true"], count=jobs, **PARKED) + listing() - start_up_s
            assert queued(client) == jobs
        return seconds

    for name, work, jobs in (("run", run, to_run), ("submit-and-list", submit_and_list, to_list)):
        ratios = in_turns(partial(work, jobs), partial(work, 10 * jobs), turns)
        yield spread(name, ratios, "times", jobs=10 * jobs)


def batches(count=15, jobs=10_000, turns=3):
    """A batch on a pool that has run many, in turn with one on a fresh pool."""

    def on_a_fresh_pool():
        with fresh_pool() as (_, other):
            run_true(other, WARM_UP)
            return run_true(other, jobs)

    with fresh_pool() as (pool, client):
        for _ in range(count):
            run_true(client, jobs)
        ratios = in_turns(on_a_fresh_pool, partial(run_true, client, jobs), turns)
        yield spread("aged-to-fresh", ratios, "times", jobs=count * jobs)
        yield figure("rss", resident_mib(pool.pids()["controller"]), "MiB")


def idle(seconds=60):
    def spent_s():
        return sum(sum(process.cpu_times()[:4]) for process in pool.processes())

    with fresh_pool() as (pool, client):
        run_true(client, 100)
        time.sleep(5)
        before = spent_s()
        time.sleep(seconds)
        yield figure("cpu", 100 * (spent_s() - before) / seconds, "% of a core", processes=len(pool.processes()))


WORKLOADS = {"scale": scale, "growth": growth, "batches": batches, "idle": idle}
