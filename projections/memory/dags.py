"""What is kept of a DAG, beside its jobs."""

from msgspec import Struct, field

from jobtrail.events.dags import Dag, StepTerms
from jobtrail.projections.lifecycle import Job
from jobtrail.ranges import RangeMap


class LiveDag(Struct, array_like=True, gc=False):
    """A DAG that has not ended. With its submission's rows and states, this tells where each step stands."""

    dag: Dag
    terms: RangeMap[StepTerms] = field(default_factory=RangeMap)
    ended: RangeMap[Job] = field(default_factory=RangeMap)
    """Those of its ended jobs that did not complete, or that a retry of their step would run again."""
    retries: dict[str, int] = field(default_factory=dict)
    """How many each step has used, by its name."""

    def note_end(self, first: int, last: int, job: Job) -> None:
        terms = self.terms.get(first)
        assert terms
        if job.state != "completed" or terms.retries or terms.role != "job":
            self.ended.put(first, last, job)


class EndedDag(Struct, frozen=True, array_like=True, gc=False):
    dag: Dag
    exit_code: int
