"""DAGs for the pure core, as a reader of their files would submit them."""

from jobtrail.client.sweeps import with_rows
from jobtrail.events import dags
from jobtrail.events.commands import Part, Submit
from jobtrail.events.dags import Dag, StepRow, StepTerms
from jobtrail.events.spec import JobSpec, Sweep


def step(name, *parents, jobs=1, pre=False, post=False, priority=0, argv=("job",), **terms):
    return name, parents, jobs, pre, post, priority, argv, terms


def dag(*steps, path="/flow.dag"):
    """Each step has a barrier of its own, and the indices follow the order of the steps and their stages."""
    barriers = {name: number for number, (name, *_) in enumerate(steps)}
    rows = []
    for name, parents, jobs, pre, post, priority, argv, terms in steps:
        before = () if terms.get("is_final") else (barriers[name],)
        row = StepRow(name, tuple(barriers[parent] for parent in parents), before).texts()
        for role, count in (("pre", int(pre)), ("job", jobs), ("post", int(post))):
            own = StepTerms(role, **terms) if role == "job" else StepTerms(role)
            rows += [(Part(JobSpec(argv, "/", "{dag.step}", priority=priority, templated=True, step=own)), row)] * count
    return with_rows(Submit(rows[0][0].spec, sweep=Sweep(dags.COLUMNS, []), dag=Dag(path)), rows)
