"""The pure core on a log in a list, under a clock that the test sets."""

from collections import Counter
from contextlib import contextmanager

from jobtrail.events.commands import AddUser, ApplyPolicy, CreateReservation, Submit
from jobtrail.events.commit import Chain, Draft
from jobtrail.events.ids import SECOND_US, JobId
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.policy import Policy
from jobtrail.events.reservations import Terms
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobSpec
from jobtrail.events.spec_changes import resized
from jobtrail.events.spread import Resize
from jobtrail.events.versions import ALL_ABILITIES, FIRST_SOFTWARE, Software
from jobtrail.events.workers import Heartbeat, Incarnation, Join, Report, Result
from jobtrail.projections.memory.state import PoolState, apply
from jobtrail.services.core.attempts import orders
from jobtrail.services.core.explain.priorities import standings
from jobtrail.services.core.state_machine import Core

ADMIN = "root"
START_US = 1_767_225_600 * SECOND_US  # Thursday 2026-01-01, 00:00 UTC
ABLE = Software("test", tuple(sorted(ALL_ABILITIES)))


def spec(cpus=1, resources=None, **fields):
    return JobSpec(("job",), "/", resources={"cpus": cpus} | (resources or {}), **fields)


def wide(nodes=None, tasks=None, tasks_per_node=None, cpus=1, resources=None, **fields):
    """What the options of those names make of a job. `nodes` is a number, or the least and the most."""
    plain, nodes = spec(cpus, resources, **fields), (nodes, nodes) if isinstance(nodes, int) else nodes
    return resized(plain, Resize(nodes, tasks, tasks_per_node), given=plain.resources)


def jobs(*ids, **filters):
    return Selector(tuple(map(str, ids)), **filters)


def job_id(text):
    submission, _, index = str(text).partition(".")
    return JobId(int(submission), int(index or 0))


class Rig:
    def __init__(self, now_us=START_US):
        self.now_us = now_us
        self.commits = []
        self.entries = []
        self._chain = Chain()
        self._writers = 0
        self.restart()

    @property
    def state(self):
        return self.core.state

    def restart(self, state=None):
        """A new controller, which knows only the log, or the given snapshot of it."""
        self.core = Core(state or self.replayed())
        self._writers += 1
        with self.round() as draft:
            self.core.take_over(draft, "test", ADMIN)

    def replayed(self):
        state, chain = PoolState(), Chain()
        for sequence, stored in enumerate(self.commits, 1):
            for entry in chain.extend(sequence, stored):
                apply(state, entry.event, entry.position, entry.time_us)
        return state

    @contextmanager
    def round(self, stored=True, advances=True):
        """What the commit loop does. A round that is not stored ends in a crash."""
        draft = Draft(f"writer-{self._writers}", self._chain.tip, self.now_us)
        yield draft
        if advances:
            self.core.advance(draft)
        if not stored:
            self.restart()
            return
        for tip, commit in draft.sealed():
            self.commits.append(commit)
            self.entries += self._chain.extend(tip.sequence, commit)

    def do(self, command, actor=ADMIN):
        with self.round() as draft:
            return self.core.command(draft, actor, command)

    def submit(self, job=None, actor=ADMIN, **options):
        return self.do(Submit(job or spec(), **options), actor).submissions[0]

    def add_users(self, *names):
        for name in names:
            self.do(AddUser(name))

    def apply(self, **policy):
        return self.do(ApplyPolicy(Policy(**policy)))

    def reserve(self, name="r", start_s=0, duration_s=3600, **claim):
        start_us = self.now_us + start_s * SECOND_US
        return self.do(
            CreateReservation(name, Terms(start_us, duration_s and start_us + duration_s * SECOND_US, **claim))
        )

    @property
    def reservations(self):
        return self.state.calendar.reservations

    def standings(self):
        return standings(self.core.negotiator, self.now_us)

    def pass_time(self, seconds):
        """Stops at every instant at which something is due."""
        end_us = self.now_us + round(seconds * SECOND_US)
        while self.now_us < end_us:
            due_us = self.core.due_us
            self.now_us = end_us if due_us is None else max(self.now_us + 1, min(due_us, end_us))
            with self.round():
                pass

    def hear(self, node, request):
        with self.round() as draft:
            self.core.hear(draft, node, request)
        return orders.for_worker(self.state, node, request)

    def join(self, name="n1", cpus=4, resources=None, software=FIRST_SOFTWARE, **node):
        offer = NodeSpec({"cpus": cpus} | (resources or {}), **node)
        return self.hear(name, Join(Incarnation(name, 1), offer, software=software))

    def join_many(self, count, cpus=4, resources=None, first=1, **node):
        """Nodes from n1 on, whose workers can do everything."""
        for number in range(first, first + count):
            self.join(f"n{number}", cpus, resources, ABLE, **node)

    def report(self, node, *reports):
        return self.hear(node, Heartbeat(self.state.nodes[node].incarnation, reports))

    def start(self, job):
        _, attempt = self.attempt(job)
        for node in reversed(self.nodes_of(job)):
            self.report(node, Report(attempt, 1))

    def finish(self, job, exit_code=0, ending="exited", **result):
        (node, attempt), others = self.attempt(job), self.nodes_of(job)[1:]
        if others:
            self.start(job)
        self.report(node, Report(attempt, 1, Result(ending, exit_code, **result)))
        for other in others:
            self.report(other, Report(attempt, 1, Result("stopped")))

    def nodes_of(self, job):
        return [share.node for share in self.job(job).shares]

    def attempt(self, job):
        node = self.job(job).node
        [attempt] = [attempt for attempt in self.state.nodes[node].attempts if attempt.job == job_id(job)]
        return node, attempt

    def job(self, job):
        return self.state.queue.job(job_id(job))[1]

    def states(self, number):
        """The state of each job of a submission, in the order of their indices."""
        queue = self.state.queue
        known = queue.submissions.get(number)
        runs = [(first, last, job.state) for first, last, job in known.live.runs] if known else []
        runs += (known or queue.outcomes.get(number)).ended.runs
        return [state for first, last, state in sorted(runs) for _ in range(first, last + 1)]

    def running(self):
        return sorted({str(attempt.job) for node in self.state.nodes.values() for attempt in node.attempts})

    def why(self, job):
        return self.core.explainer(self.now_us).everything(job_id(job)).lines

    def blockers(self, job):
        return self.core.explainer(self.now_us).everything(job_id(job)).blockers

    def events(self, kind):
        return [entry.event for entry in self.entries if entry.event.type == kind]

    def check(self):
        """What must hold after every round."""
        on_nodes = Counter()
        for node in self.state.nodes.values():
            used = sum((Counter(attempt.allocation.resources) for attempt in node.attempts.values()), Counter())
            assert all(used[name] == node.capacity.get(name, 0) - free for name, free in node.unused.items())
            assert min(node.free.values()) >= 0, f"{node.name} is overcommitted"
            gpus = [gpu for attempt in node.attempts.values() for gpu in attempt.allocation.gpus]
            assert len(gpus) == len(set(gpus))
            on_nodes.update((attempt.job, attempt.number, node.name) for attempt in node.attempts)

        in_queue, on_several = Counter(), set()
        for submission in self.state.queue.submissions.values():
            running = 0
            for first, last, job in submission.live.runs:
                assert (job.node is not None) == (job.state in ("running", "stopping"))
                assert job.node or (job.state == "held") == bool(job.holds)
                assert not submission.ended.overlaps(first, last)
                for index in range(first, last + 1) if job.node else ():
                    in_queue.update((JobId(submission.id, index), job.attempts, share.node) for share in job.shares)
                    on_several |= {JobId(submission.id, index)} if len(job.shares) > 1 else set()
                    running += 1
            assert running == submission.running <= (submission.throttle or running)
        assert on_nodes == in_queue
        assert sorted(attempt.job for attempt in self.state.wide) == sorted(on_several)

        used = Counter()
        for node in self.state.nodes.values():
            for name, attempt in node.attempts.items():
                submission, job = self.state.queue.job(name)
                used[submission.specs[job.spec_at].group or "", submission.owner] += attempt.allocation.resources[
                    "cpus"
                ]
        for claim in self.state.claims:
            used[claim.holding.account] += sum(share.resources["cpus"] for share in claim.allocations)
        assert used == Counter({key: account.cpus for key, account in self.state.usage.accounts.items()})
        self._check_stopping_charges()

    def _check_stopping_charges(self):
        backlog, stopping = self.core.negotiator.backlog, Counter()
        holdings = {name: each.holding for node in self.state.nodes.values() for name, each in node.attempts.items()}
        for name, holding in holdings.items():
            if self.state.queue.job(name)[1].state == "stopping":
                stopping[backlog.submitter_as_if(holding.account)] += holding.charge
        assert stopping == Counter({each: each.stopping_charge for each in backlog.submitters.values()})
