"""The release's own rig, with the verbs that the scenes share."""

from msgspec.structs import replace

from jobtrail.events.commands import Refusal, Resubmit
from jobtrail.events.errors import Refused
from jobtrail.events.ids import Span
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import JobSpec
from jobtrail.events.workers import Report, Result
from tests.support.rig import ADMIN, Rig, job_id, jobs


class Story(Rig):
    def __init__(self):
        self.moments = {}
        super().__init__()

    def mark(self, name):
        """Names the present moment, so that the pool is asked about it."""
        self.moments[name] = str(self.entries[-1].position)

    def do(self, command, actor=ADMIN, recalled=None, spool=None):
        self.pass_time(1.25)
        with self.round() as draft:
            try:
                return self.core.command(draft, actor, command, recalled, spool)
            except Refused as error:
                return self.core.refuse(draft, actor, command, Refusal.of(error), spool)

    def add(self, name, *, actor="ana", count=None, hold=False, cpus=1, resources=None, **fields):
        job = JobSpec(("job",), "/", name, {"cpus": cpus} | (resources or {}), **fields)
        return self.submit(job, actor, count=count, hold=hold)

    def started(self, name, **options):
        self.start(number := self.add(name, **options))
        return number

    def end(self, job, ending="exited", exit_code=None, **result):
        """The attempt's process has run for a while, and its worker reports the end."""
        self.pass_time(7)
        node, attempt = self.attempt(job)
        figures = {"run_us": 7_000_000, "cpu_us": 5_500_000, "peak_memory_kib": 20_000} | result
        self.report(node, Report(attempt, 4242, Result(ending, exit_code, **figures)))

    def exit(self, job, exit_code=0):
        self.end(job, "exited", exit_code)

    def stop(self, job):
        self.end(job, "stopped", 143, signal=15)

    def never_ran(self, job, ending, error=""):
        node, attempt = self.attempt(job)
        self.report(node, Report(attempt, None, Result(ending, error=error)))

    def resubmit(self, states, actor="ana", **options):
        """The service looks the jobs' states up in the views. Here the scene gives them."""
        recalled = []
        for job, state in states.items():
            span = Span.of(job_id(job))
            first = next(event for event in self.events("submitted") if event.jobs[0].submission == span.submission)
            recalled.append((JobRun(span, state, first.owner, 0, 0, 0), first.spec))
        return self.do(replace(Resubmit(jobs(*states)), **options), actor, recalled)
