"""A worker process on a real bus. The test speaks for the controller, so that it can be late, silent or refuse."""

import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import psutil
import pytest

from jobtrail.events import subjects
from jobtrail.events.commands import Refusal
from jobtrail.events.ids import AttemptId
from jobtrail.events.nodes import Allocation
from jobtrail.events.spec import JobSpec, Signal
from jobtrail.events.transport.bus import connected
from jobtrail.events.workers import (
    Assignment,
    Blob,
    FetchBlob,
    Heartbeat,
    Join,
    Orders,
    Rejoin,
    Result,
    SignalOrder,
    WorkerRequest,
)
from jobtrail.services.worker.folder import claimed
from jobtrail.services.worker.system import clear_away, own_account
from tests.support.processes import processes_where, working_in
from tests.support.waiting import wait_until_async

WORKER = """
import asyncio, pathlib, signal, sys, anyio, msgspec, uvloop
from jobtrail.events.errors import Error
from jobtrail.events.nodes import Gpu, NodeSpec
from jobtrail.events.profile import Profile
from jobtrail.services.worker import attempts, service, spares

service.FAREWELL_S = float(sys.argv[2])
attempts.SHEPHERD_PATIENCE_S = float(sys.argv[3])
spares.SURPLUS_IDLE_S = 0.3

async def main():
    shutdown = anyio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, shutdown.set)
    profile = msgspec.json.decode(sys.stdin.read(), type=Profile)
    node = NodeSpec({"cpus": 8}, (Gpu("0"), Gpu("1")))
    await service.serve(profile, "n1", node, pathlib.Path(sys.argv[1]), shutdown)

try:
    uvloop.run(main())
except Error as error:
    sys.exit(str(error))
"""
LINGER = "echo run >> runs; until [ -e go ]; do sleep 0.02; done; exit 3"
LISTEN = """
import os, signal, time
both = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
signal.pthread_sigmask(signal.SIG_BLOCK, both)
if child := os.fork():
    os.wait()
else:
    os.setsid()
    open("ready", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.02)
print("parent" if child else "child", [each.si_signo for each in iter(lambda: signal.sigtimedwait(both, 0), None)])
"""
DETACH = "(env -i setsid sh -c 'touch ready; exec sleep 600' &); sleep 600"


class Scene:
    def __init__(self, folder, profile, client):
        self.state, self.work, self.log = folder / "state", folder / "work", folder / "worker.log"
        self.work.mkdir()
        self.profile, self.client = profile, client
        self.lease_s, self.grace_s = 60, 0.1
        self.live, self.stops, self.pids, self.results, self.blobs = {}, set(), {}, {}, {}
        self.requests, self.workers, self.signals = [], [], []
        self.instead = lambda request: None

    async def answer(self, message):
        request = msgspec.json.decode(message.data, type=WorkerRequest)
        self.requests.append(request)
        await self.client.publish(message.reply, msgspec.json.encode(self.instead(request) or self.reply(request)))

    def reply(self, request):
        if isinstance(request, FetchBlob):
            return self.blobs.get(request.name, Refusal("not_found", "it has expired"))
        if isinstance(request, Join):
            self.live = {name: job for name, job in self.live.items() if name in request.attempts}
            return Orders(self.lease_s, self.grace_s)
        for report in request.reports:
            if report.pid:
                self.pids[report.attempt] = report.pid
            if report.result:
                self.results.setdefault(report.attempt, report.result)
                self.live.pop(report.attempt, None)
                self.stops.discard(report.attempt)
        return Orders(
            self.lease_s, self.grace_s, tuple(self.live.values()), tuple(self.stops), signals=tuple(self.signals)
        )

    def be_away(self, away=True):
        self.instead = lambda request: away and Refusal("unavailable", "starting")

    def spawn(self, farewell_s=30, patience_s=30):
        with self.log.open("ab") as log:
            argv = [sys.executable, "-W", "error", "-c", WORKER, self.state, str(farewell_s), str(patience_s)]
            self.workers.append(worker := subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=log))
        with worker.stdin:
            worker.stdin.write(msgspec.json.encode(self.profile))
        return worker

    async def worker(self, **timings):
        worker = self.spawn(**timings)
        start = len(self.workers)
        await wait_until_async(lambda: any(beat.incarnation.start == start for beat in self.heard(Heartbeat)))
        return worker

    def heard(self, kind):
        return [request for request in self.requests if isinstance(request, kind)]

    async def assign(self, script, *, number=1, gpus=(), owner="ana", **spec):
        name = AttemptId(12, len(self.live) + len(self.results), number)
        argv = ("sh", "-c", script) if isinstance(script, str) else script
        spec = JobSpec(argv, str(self.work), **{"output": "out"} | spec)
        self.live[name] = Assignment(name, owner, spec, Allocation("n1", {"cpus": 2}, gpus), own_account().name, True)
        await self.client.publish(subjects.nudge("n1"))
        return name

    async def stop(self, name):
        self.stops.add(name)
        await self.client.publish(subjects.nudge("n1"))

    async def job(self, name):
        return psutil.Process(await wait_until_async(lambda: self.pids.get(name)))

    async def result(self, name):
        return await wait_until_async(lambda: self.results.get(name))

    async def exit_code(self, worker):
        await wait_until_async(lambda: worker.poll() is not None)
        return worker.returncode

    def job_processes(self):
        return [it.pid for it in working_in(self.work) if it.pid not in self.shepherds()]

    def shepherds(self):
        found = processes_where(lambda it: str(self.state) in (words := it.cmdline()) and "shepherd.main" in str(words))
        return [process.pid for process in found]


@pytest.fixture
async def scene(bus, tmp_path):
    async with connected(bus.controller.front) as client:
        scene = Scene(tmp_path.resolve(), await bus.node("n1"), client)
        await client.subscribe(subjects.WORKERS, cb=scene.answer)
        yield scene
        for worker in scene.workers:
            worker.kill()
            worker.wait()
    with claimed(scene.state) as folder:
        await clear_away(folder, folder.marks())
    assert "Traceback" not in scene.log.read_text()


def kill(worker):
    worker.kill()
    worker.wait()


async def test_a_job_sees_its_submitters_environment_and_none_of_the_workers(scene):
    await scene.worker()
    submitted = {"PATH": "/bin", "HOME": "/h", "USER": "u", "LOGNAME": "l", "PWD": "/x", "CUDA_VISIBLE_DEVICES": "7"}
    scene.blobs["b"] = Blob(msgspec.json.encode(submitted))
    names = [
        await scene.assign(("env",), environment="b", output="0", number=2, gpus=("0", "1")),
        await scene.assign(("env",), environment="b", output="1"),
        await scene.assign(("env",), environment="b", output="2", owner="ben"),
        await scene.assign(("env",), output="3"),
    ]
    for name in names:
        await scene.result(name)
    seen = [dict(line.split("=") for line in (scene.work / str(n)).read_text().splitlines()) for n in range(4)]
    assert seen[0] == submitted | {
        "PWD": str(scene.work),
        "TMPDIR": seen[0]["TMPDIR"],
        "CUDA_VISIBLE_DEVICES": "0,1",
        "JOBTRAIL_JOB_ID": "12.0",
        "JOBTRAIL_INDEX": "0",
        "JOBTRAIL_ATTEMPT": "2",
        "JOBTRAIL_NODE": "n1",
        "JOBTRAIL_CPUS": "2",
        "JOBTRAIL_SCRATCH": seen[0]["TMPDIR"],
        "JOBTRAIL_NODES": "n1",
        "JOBTRAIL_TASKS_PER_NODE": "1",
        **dict.fromkeys(("JOBTRAIL_CPUS_PER_NODE", "JOBTRAIL_GPUS_PER_NODE"), "2"),
    }
    assert seen[1]["CUDA_VISIBLE_DEVICES"] == ""
    assert seen[3].keys() == seen[1].keys()
    assert [fetch.attempt for fetch in scene.heard(FetchBlob)] == [names[0], names[2]]  # once for each owner


async def test_each_signal_is_delivered_once_though_it_is_ordered_again_and_the_worker_restarts(scene):
    worker = await scene.worker()
    name = await scene.assign((sys.executable, "-c", LISTEN))
    await wait_until_async((scene.work / "ready").exists)

    async def deliver(number, to_all):
        scene.signals.append(SignalOrder(name, len(scene.signals) + 1, Signal(number, to_all)))
        await scene.client.publish(subjects.nudge("n1"))
        await wait_until_async(
            lambda: [it.signals for it in scene.heard(Heartbeat)[-1].reports] == [len(scene.signals)]
        )

    first, second = signal.SIGRTMIN, signal.SIGRTMIN + 1  # these queue up, so a repeat would show
    await scene.job(name)
    await deliver(first, to_all=False)
    kill(worker)
    await scene.worker()
    await deliver(second, to_all=True)
    (scene.work / "go").touch()
    result = await scene.result(name)
    assert (result.ending, result.exit_code) == ("exited", 0)
    assert (scene.work / "out").read_text().splitlines() == [f"child {[second]}", f"parent {[int(first), second]}"]


async def test_attempts_that_cannot_start_are_reported(scene):
    await scene.worker()
    missing = await scene.result(await scene.assign("true", environment="gone"))
    error = "cannot get the job's environment or script: it has expired"
    assert missing == Result("launch_failed", error=error, failed_in="prolog")

    scene.instead = lambda request: isinstance(request, FetchBlob) and Refusal("busy", "later")
    waiting = await scene.assign("touch ran", environment="slow")
    await wait_until_async(lambda: scene.heard(FetchBlob)[-1].name == "slow")
    for name in (waiting, AttemptId(99, 0, 1)):
        await scene.stop(name)
        assert await scene.result(name) == Result("stopped")
    assert not (scene.work / "ran").exists()


async def test_a_job_runs_once_through_a_rejoin_and_restarts_of_bus_and_worker(scene, bus):
    worker = await scene.worker()
    name = await scene.assign(LINGER)
    await scene.job(name)
    scene.instead = lambda request: len(scene.heard(Join)) == 1 and Rejoin()
    bus.kill()
    bus.start()
    await wait_until_async(lambda: len(scene.heard(Join)) > 1)
    kill(worker)
    await scene.worker()
    assert {join.attempts for join in scene.heard(Join)[1:]} == {(name,)}
    (scene.work / "go").touch()
    assert (await scene.result(name)).exit_code == 3
    assert (scene.work / "runs").read_text() == "run\n"


async def test_a_result_reached_without_a_worker_is_delivered_by_the_next(scene):
    worker = await scene.worker()
    name = await scene.assign(LINGER)
    assert (await scene.job(name)).ppid() in scene.shepherds()
    kill(worker)
    (scene.work / "go").touch()
    await wait_until_async(lambda: not scene.shepherds())
    await scene.worker()
    assert (await scene.result(name)).exit_code == 3
    await wait_until_async(lambda: not list(scene.state.glob("*.result")))


async def test_a_job_that_kills_its_shepherd_leaves_nothing(scene):
    await scene.worker()
    bystander = await scene.assign(LINGER)
    script = f"echo $PBS_NODEFILE > hosts; ({DETACH}) & until [ -e ready ]; do sleep 0.01; done; kill -9 $PPID; wait"
    name = await scene.assign(script, dialect="pbs")
    assert (await scene.result(name)).ending == "lost"
    (scene.work / "go").touch()
    assert (await scene.result(bystander)).exit_code == 3
    assert scene.job_processes() == []
    await private_folder_is_removed(scene)


async def private_folder_is_removed(scene):
    folder = Path((scene.work / "hosts").read_text()).parent
    await wait_until_async(lambda: not folder.exists())


async def test_a_restarted_worker_clears_away_what_a_killed_shepherd_left_before_it_joins(scene):
    worker = await scene.worker()
    shepherd = (await scene.job(await scene.assign(f"echo $PBS_NODEFILE > hosts; {DETACH}", dialect="pbs"))).parent()
    await wait_until_async((scene.work / "ready").exists)
    kill(worker)
    shepherd.kill()
    assert scene.job_processes()
    at_join = []
    scene.instead = lambda request: isinstance(request, Join) and at_join.append(scene.job_processes())
    await scene.worker()
    assert (at_join[0], scene.heard(Join)[-1].attempts) == ([], ())
    await private_folder_is_removed(scene)


async def test_a_stop_works_when_the_shepherd_is_frozen(scene):
    scene.lease_s = 2
    await scene.worker(patience_s=0.1)
    name = await scene.assign("sleep 600")
    (await scene.job(name)).parent().suspend()
    await scene.stop(name)
    assert (await scene.result(name)).ending == "stopped"
    assert scene.job_processes() == []


async def test_a_lease_is_renewed_by_heartbeats_and_runs_out_under_a_frozen_worker(scene):
    scene.lease_s = 2
    worker = await scene.worker()
    name = await scene.assign("sleep 600")
    job = await scene.job(name)
    beats = len(scene.heard(Heartbeat))
    await wait_until_async(lambda: len(scene.heard(Heartbeat)) >= beats + 5)  # four to a lease
    assert job.is_running()
    worker.send_signal(signal.SIGSTOP)
    await wait_until_async(lambda: not scene.job_processes())
    worker.send_signal(signal.SIGCONT)
    assert (await scene.result(name)).ending == "lost"


async def test_an_assignment_waits_for_a_lease_that_has_not_run_out(scene):
    await scene.worker()
    scene.lease_s = 1e-6
    name = await scene.assign("true")
    beats = len(scene.heard(Heartbeat))
    await wait_until_async(lambda: len(scene.heard(Heartbeat)) >= beats + 3)
    assert not any(beat.reports for beat in scene.heard(Heartbeat))
    scene.lease_s = 60
    assert (await scene.result(name)).exit_code == 0


async def test_surplus_shepherds_go_and_one_stays_warm(scene):
    scene.lease_s = 2
    worker = psutil.Process((await scene.worker()).pid)
    for name in [await scene.assign(LINGER) for _ in range(3)]:
        await scene.job(name)
    await wait_until_async(lambda: len(worker.children()) >= 4)
    (scene.work / "go").touch()
    await wait_until_async(lambda: len(worker.children()) == len(list(scene.state.glob("*.socket"))) == 1)


@pytest.mark.parametrize("adopted", [False, True])
async def test_a_shutdown_evicts_delivers_and_leaves_nothing(scene, adopted):
    worker = await scene.worker()
    name = await scene.assign("trap '' TERM; " + DETACH)
    await wait_until_async((scene.work / "ready").exists)
    if adopted:
        kill(worker)
        worker = await scene.worker()
    worker.terminate()
    assert await scene.exit_code(worker) == 0
    assert scene.results[name].ending == "evicted"
    assert (scene.requests[-1].leaving, scene.requests[-1].reports) == (True, ())
    assert (scene.job_processes(), scene.shepherds()) == ([], [])
    assert sorted(file.name for file in scene.state.iterdir()) == ["incarnation.json", "shepherds.log"]


async def test_a_job_that_vanishes_after_a_handover_is_lost_and_a_crash_is_no_handover(scene):
    worker = await scene.worker()
    name = await scene.assign(LINGER)
    job = await scene.job(name)
    worker.send_signal(signal.SIGUSR2)
    assert await scene.exit_code(worker) == 0
    assert not any(beat.leaving for beat in scene.heard(Heartbeat))
    job.parent().kill()  # as a reboot would
    worker = await scene.worker()
    assert (await scene.result(name)).ending == "lost"
    kill(worker)
    await scene.worker()
    assert {join.incarnation.start: join.follows_handover for join in scene.heard(Join)} == {
        1: False,
        2: True,
        3: False,
    }


async def test_a_shutdown_with_no_controller_keeps_the_results_for_the_next_start(scene):
    worker = await scene.worker(farewell_s=0.1)
    name = await scene.assign("sleep 600")
    await scene.job(name)
    scene.be_away()
    worker.terminate()
    assert await scene.exit_code(worker) == 0
    assert (scene.job_processes(), scene.shepherds(), scene.results) == ([], [], {})
    scene.be_away(False)
    await scene.worker()
    assert (await scene.result(name)).ending == "evicted"


async def test_a_join_is_tried_again_while_busy_and_ends_the_worker_if_refused(scene):
    scene.instead = lambda _: (
        Refusal("busy", "later") if len(scene.requests) < 3 else Refusal("conflict", "it is taken")
    )
    assert await scene.exit_code(scene.spawn()) == 1
    assert scene.log.read_text().endswith("n1 cannot join the pool: it is taken\n")
    assert (len(scene.heard(Join)), scene.shepherds()) == (3, [])
