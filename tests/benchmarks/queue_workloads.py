"""The core's CPU time for one job, as what else waits grows. The two pools of a pair take turns, so drift cancels."""

import gc
import random
import time
from statistics import median

from jobtrail.events.commands import AddUser, CreateReservation, Submit
from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.reservations import Terms
from jobtrail.events.spec import Dependency
from jobtrail.events.workers import Heartbeat, Incarnation, Join, Report, Result
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.state_machine import Core
from tests.benchmarks.core_workloads import advance, draft
from tests.benchmarks.measure import figure
from tests.support.rig import ABLE, ADMIN, START_US, spec

TURNS, JOBS_A_TURN = 7, 40
WORKER = Incarnation("store", 1)


class OneNode:
    """A pool of one node, on which the oldest job ends and the next is matched, again and again."""

    def __init__(self, cpus=8, memory_mib=10**6, exit_code=0):
        self.core, self._result = Core(PoolState()), Result("exited", exit_code)
        self.core.take_over(draft(), "bench", ADMIN)
        self.core.hear(draft(), "n1", Join(WORKER, NodeSpec({"cpus": cpus, "memory_mib": memory_mib}), software=ABLE))

    def do(self, command, user=ADMIN):
        self.core.command(draft(), user, command)

    def settle(self):
        while self.core.due_us == 0:
            advance(self.core)

    def us_a_job(self):
        self.settle()
        start = time.process_time()
        for _ in range(JOBS_A_TURN):
            oldest = next(iter(self.core.state.nodes["n1"].attempts))
            self.core.hear(draft(), "n1", Heartbeat(WORKER, (Report(oldest, 1, self._result),)))
            self.settle()
        return 1e6 * (time.process_time() - start) / JOBS_A_TURN


def with_memories(memories, **node):
    pool = OneNode(**node)
    for memory_mib in memories:
        pool.do(Submit(spec(1, {"memory_mib": memory_mib})))
    return pool


def with_users(users):
    pool = OneNode()
    for number in range(users):
        pool.do(AddUser(user := f"user{number}"))
        pool.do(Submit(spec(), 10), user)
    return pool


def with_children(children, of_one_job):
    pool = OneNode(exit_code=1)
    pool.do(Submit(spec(), 5000))
    for number in range(children):
        pool.do(Submit(spec(after=(Dependency("ok", f"1.{4999 - number}" if of_one_job else "1"),))))
    return pool


def with_reservations(reservations, time_limit_s):
    pool = OneNode()
    for number in range(reservations):
        start_us = START_US + (1 + number) * 7200 * SECOND_US
        pool.do(
            CreateReservation(f"r{number}", Terms(start_us, start_us + 3600 * SECOND_US, hosts="n1", cpus_per_task=1))
        )
    pool.do(Submit(spec(time_limit_s=time_limit_s), 5000))
    return pool


def pairs():
    """Each with its name, the pool to compare with, and the pool that is measured."""
    memories = random.Random(0).sample(range(100, 10_100), 10_000)
    yield "differing-memory", with_memories([5000] * 10_000), with_memories(memories)
    scarce = {"cpus": 64, "memory_mib": 42_000}
    yield "differing-scarce-memory", with_memories([5000] * 10_000, **scarce), with_memories(memories, **scarce)
    yield "users", with_users(300), with_users(3000)
    yield "children-of-an-array", with_children(200, False), with_children(2000, False)
    yield "children-of-its-jobs", with_children(200, True), with_children(2000, True)
    yield "reservations", with_reservations(100, 60), with_reservations(1000, 60)
    yield "reservations-and-no-limit", with_reservations(100, None), with_reservations(1000, None)


def varied_queue():
    gc.set_threshold(50_000, 20, 100)
    for name, plain, varied in pairs():
        turns = [(plain.us_a_job(), varied.us_a_job()) for _ in range(TURNS)]
        plain_us, varied_us = (round(median(figures)) for figures in zip(*turns, strict=True))
        yield figure(name, median(b / a for a, b in turns), "times", plain_us=plain_us, varied_us=varied_us)


WORKLOADS = {"varied-queue": varied_queue}
