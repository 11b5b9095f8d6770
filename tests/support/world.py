"""A seeded world around the pure core: users, machines, and a network that loses, delays and repeats messages."""

import random
from collections import Counter

import msgspec

from jobtrail.events.commands import Drain, Edit, Hold, Release, Remove, Requeue, Resume, Submit
from jobtrail.events.errors import Refused
from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import Gpu, NodeSpec
from jobtrail.events.spec import SpecChange
from jobtrail.events.spread import Resize
from jobtrail.events.workers import Heartbeat, Incarnation, Join, Orders, Report, Result
from jobtrail.projections.memory.state import PoolState
from tests.support.rig import ABLE, ADMIN, Rig, jobs, spec, wide


class Machine:
    """A worker and its processes, as far as the protocol shows them."""

    def __init__(self, name, node):
        self.name, self.node = name, node
        self.start = 1
        self.joined = False
        self.processes = {}
        """For each attempt that really runs, its assignment."""
        self.phases = {}
        self.results = {}
        self.told_to_stop = set()
        self.begun = set()
        """Every attempt of which it ever had a share."""

    @property
    def commands(self):
        """The attempts of which it is the head. For the others it runs an agent, which waits to be stopped."""
        return [attempt for attempt, assignment in self.processes.items() if assignment.is_head]

    def request(self):
        incarnation = Incarnation(self.name, self.start)
        if not self.joined:
            return Join(incarnation, self.node, (*self.processes, *self.results), ABLE)
        running = [self._report(attempt) for attempt in self.processes]
        ended = [Report(attempt, 1 if attempt in self.begun else None, end) for attempt, end in self.results.items()]
        return Heartbeat(incarnation, (*running, *ended))

    def _report(self, attempt):
        phase = self.phases.get(attempt)
        return Report(attempt, None if phase == "stage_in" else 1, phase=phase)

    def obey(self, request, reply):
        self.joined = isinstance(reply, Orders)
        if not self.joined:
            return
        for report in request.reports if isinstance(request, Heartbeat) else ():
            if report.result:
                del self.results[report.attempt]
        for assignment in reply.start:
            assert assignment.attempt not in self.begun, "a share is doubled"
            self.begun.add(assignment.attempt)
            self.processes[assignment.attempt] = assignment
        for attempt in reply.stop:
            if attempt in self.processes:
                self.told_to_stop.add(attempt)
            else:
                self.results.setdefault(attempt, Result("stopped"))

    def end(self, attempt, result):
        del self.processes[attempt]
        self.phases.pop(attempt, None)
        self.told_to_stop.discard(attempt)
        self.results[attempt] = result


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rig = Rig()
        gpus = (Gpu("0", "a100"), Gpu("1", "t4"))
        self.machines = [
            Machine("n1", NodeSpec({"cpus": 4, "memory_mib": 4000})),
            Machine("n2", NodeSpec({"cpus": 8, "memory_mib": 2000}, gpus)),
            Machine("n3", NodeSpec({"cpus": 2, "memory_mib": 8000})),
        ]
        self.sizes = {}
        """Of each submission that was acknowledged."""
        self.exits = {}
        """For each job, the codes with which its processes ended by themselves."""
        self.faults = Counter()
        self._delayed = []
        self._answered = []
        self._commands = 0

    def run(self, steps, weights):
        for action in self.random.choices(list(weights), list(weights.values()), k=steps):
            self.let_pass(self.random.randrange(SECOND_US // 2))
            action(self)
            self.check()

    def let_pass(self, time_us):
        self.rig.now_us += time_us

    def send(self, command, actor=ADMIN):
        """As the client does: the same id, until an answer comes."""
        self._commands += 1
        command = msgspec.structs.replace(command, id=f"{self.rig.now_us // 1000}-{self._commands}")
        try:
            if self.random.random() < 0.03:
                self.faults["crash before the append"] += 1
                with self.rig.round(stored=False) as draft:
                    self.rig.core.command(draft, actor, command)
            outcome = self.rig.do(command, actor)
        except Refused:
            return None
        self._answered = [*self._answered[-20:], (command, actor, outcome)]
        return outcome

    def submit(self, job=None, count=None, actor=ADMIN, **options):
        pick = self.random.choice
        if job is None:
            resources = pick([{}, {}, {"memory_mib": 1500}, {"gpus": 1}, {"gpus:a100": 1}])
            job = spec(
                pick([1, 1, 2, 4]),
                resources,
                exclusive=self.random.random() < 0.1,
                priority=pick([0, 0, 5]),
                retries=pick([0, 2]),
            )
            options = {"throttle": pick([None, None, 2]), "hold": self.random.random() < 0.1}
        count = count or self.random.randint(1, 6)
        if outcome := self.send(Submit(job, count, **options), actor):
            self.sizes[outcome.submissions[0]] = count

    def submit_wide(self, actor=ADMIN):
        pick = self.random.choice
        size = pick([{"nodes": 2}, {"nodes": 3}, {"nodes": (1, 3)}, {"nodes": 2, "tasks": 4}, {"tasks": 3, "cpus": 3}])
        fields = {"exclusive": self.random.random() < 0.1, "retries": pick([0, 2]), "priority": pick([0, 5])}
        job = wide(**size, resources=pick([{}, {"memory_mib": 500}]), time_limit_s=pick([None, 86_400]), **fields)
        self.submit(job, self.random.randint(1, 3), actor)

    def some_jobs(self):
        number = self.random.choice(list(self.sizes or [1]))
        first = self.random.randrange(self.sizes.get(number, 1))
        one, several = jobs(f"{number}.{first}"), jobs(f"{number}.{first}-{first + 3}")
        return self.random.choice([one, one, one, several, jobs(number), jobs(nodes=("n3",))])

    def hold(self):
        self.send(Hold(self.some_jobs(), stop=self.random.random() < 0.9))

    def release(self):
        self.send(Release(self.some_jobs()))

    def remove(self):
        self.send(Remove(self.some_jobs()))

    def requeue(self):
        self.send(Requeue(self.some_jobs()))

    def edit(self):
        change = self.random.choice([SpecChange(priority=9), SpecChange(resources={"cpus": 4}), SpecChange(name="x")])
        self.send(Edit(self.some_jobs(), change))

    def resize(self):
        self.send(Edit(self.some_jobs(), SpecChange(resources={"cpus": 1}, spread=Resize((1, 3), tasks=2))))

    def drain_or_resume(self):
        name = self.random.choice(self.machines).name
        is_drained = name in self.rig.state.nodes and self.rig.state.nodes[name].drained
        self.send(Resume(name) if is_drained or self.random.random() < 0.5 else Drain(name, force=True))

    def repeat_command(self):
        if self._answered:
            command, actor, outcome = self.random.choice(self._answered)
            recorded = len(self.rig.events("command"))
            assert self.rig.do(command, actor) == outcome
            assert len(self.rig.events("command")) == recorded

    def heartbeat(self, machine=None, fate=None):
        machine = machine or self.random.choice(self.machines)
        request = machine.request()
        fate = fate or self.random.choices(["answered", "reply lost", "delayed"], [8, 1, 1])[0]
        if fate != "answered":
            self.faults[f"heartbeat: {fate}"] += 1
        if fate == "delayed":
            self._delayed.append((machine.name, request))
            return
        reply = self.rig.hear(machine.name, request)
        if fate == "answered":
            machine.obey(request, reply)

    def late_message(self):
        if self._delayed:
            try:
                self.rig.hear(*self._delayed.pop(self.random.randrange(len(self._delayed))))
            except Refused:
                self.faults["an earlier start refused"] += 1

    def stop_takes_effect(self):
        """Some jobs catch TERM and exit 0."""
        machine = self.random.choice(self.machines)
        for attempt in sorted(machine.told_to_stop)[:2]:
            machine.end(attempt, Result("stopped", self.random.choice([0, 143, 137])))

    def process_exits(self, machine=None, exit_code=None):
        machine = machine or self.random.choice(self.machines)
        if machine.commands:
            attempt = self.random.choice(machine.commands)
            exit_code = self.random.choice([0, 0, 0, 1]) if exit_code is None else exit_code
            self.exits.setdefault(attempt.job, set()).add(exit_code)
            machine.end(attempt, Result("exited", exit_code))

    def agent_fails(self):
        machine = self.random.choice(self.machines)
        if agents := [attempt for attempt in machine.processes if attempt not in machine.commands]:
            self.faults["a share failed"] += 1
            result = self.random.choice([Result("exited", 0), Result("launch_failed"), Result("evicted")])
            machine.end(self.random.choice(agents), result)

    def phase_lingers_or_fails(self):
        """Reports of phases come in any order, as a late heartbeat's would."""
        machine = self.random.choice(self.machines)
        if not machine.commands:
            return
        attempt = self.random.choice(machine.commands)
        phase = machine.phases[attempt] = self.random.choice(["stage_in", "stage_out", "epilog"])
        if self.random.random() < 0.7:
            return
        if phase == "stage_in":
            machine.end(attempt, Result("launch_failed", failed_in=phase, timed_out=True))
        else:
            self.exits.setdefault(attempt.job, set()).add(0)
            machine.end(attempt, Result("exited", 0, failed_in=phase, timed_out=True))

    def restart_controller(self):
        snapshot = msgspec.msgpack.decode(msgspec.msgpack.encode(self.rig.state), type=PoolState)
        assert snapshot == self.rig.state
        self.rig.restart(self.random.choice([snapshot, None]))

    def restart_worker(self):
        machine = self.random.choice(self.machines)
        machine.start, machine.joined = machine.start + 1, False
        if self.random.random() < 0.3:
            self.faults["reboot"] += 1
            machine.processes, machine.results, machine.told_to_stop = {}, {}, set()

    def lease_runs_out(self):
        machine = self.random.choice(self.machines)
        if machine.name in self.rig.state.nodes:
            self.faults["lease"] += 1
            for attempt in list(machine.processes):
                machine.end(attempt, Result("lost", 143))
            with self.rig.round() as draft:
                self.rig.core.expire(draft, machine.name)

    def check(self):
        self.rig.check()
        commands = [attempt.job for machine in self.machines for attempt in machine.commands]
        attempts = {attempt for machine in self.machines for attempt in machine.processes}
        assert len(commands) == len(set(commands)), "a job runs twice at once"
        assert len(attempts) == len({attempt.job for attempt in attempts}), "a job runs twice at once"
        for machine in self.machines:
            used = sum((Counter(given.allocation.resources) for given in machine.processes.values()), Counter())
            assert not used - Counter(machine.node.capacity), f"{machine.name} really is overcommitted"
            self._check_shares(machine)
        for number, size in self.sizes.items():
            assert len(self.rig.states(number)) == size, "a job is lost"
        assert self.rig.state.queue.next_id == len(self.sizes) + 1, "a submission is there twice"

    def _check_shares(self, machine):
        for attempt, given in machine.processes.items():
            share = self.rig.state.nodes[machine.name].attempts.get(attempt)
            assert share and share.allocation == given.allocation, "a share is leaked: it runs, and the log frees it"
            others = [each for each in self.machines if given.is_head and each.name in given.nodes]
            assert all(attempt in each.begun for each in others), "a command runs without all its shares"

    def settle(self):
        """No more faults: everything is released, and runs to its end."""
        for node in [node for node in self.rig.state.nodes.values() if node.drained]:
            self.send(Resume(node.name))
        self.send(Release(jobs(all=True, all_users=True)))
        for _ in range(1000):
            if not self.rig.state.queue.submissions:
                assert not any(machine.processes for machine in self.machines), "a share is leaked"
                return
            self.rig.pass_time(60)
            for machine in self.machines:
                self.heartbeat(machine, "answered")
                while machine.commands:
                    self.process_exits(machine, 0)
                for attempt in sorted(machine.told_to_stop):
                    machine.end(attempt, Result("stopped"))
            self.send(Release(jobs(all=True, all_users=True)))
            self.check()
        raise AssertionError(f"jobs are stuck: {self.rig.state.queue.submissions}")


FAULTS = {
    World.heartbeat: 30,
    World.late_message: 3,
    World.stop_takes_effect: 10,
    World.repeat_command: 2,
    World.restart_controller: 1,
    World.restart_worker: 1,
    World.lease_runs_out: 0.5,
}
WIDE = {World.submit_wide: 2, World.resize: 0.5, World.drain_or_resume: 1, World.agent_fails: 1}
