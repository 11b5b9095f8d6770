"""DAGs: the submit of a large one, and what a job costs in one."""

from functools import partial

from tests.benchmarks.measure import call, figure, fresh_pool, in_turns, program, queued, spread, timed

_LARGE = 100_000
_JOBS, _WIDTH, _TURNS = 2000, 100, 3
_SUBMIT_FILE = "executable = /bin/true\narguments = $(data) $(seed)\nrequest_cpus = {cpus}\nqueue\n"


def _write_layers(folder, name, size, cpus):
    """Each node waits for two of the layer before it."""
    (folder / f"{name}.sub").write_text(_SUBMIT_FILE.format(cpus=cpus))
    with (folder / f"{name}.dag").open("w") as file:
        for n in range(size):
            file.write(f'JOB node{n} {name}.sub\nVARS node{n} data="in/{n}.dat" seed="{n % 97}"\n')
            if (above := n - _WIDTH) >= 0:
                beside = above - above % _WIDTH + (above + 1) % _WIDTH
                file.write(f"PARENT node{above} node{beside} CHILD node{n}\n")
    return f"{name}.dag"


def dag():
    with fresh_pool() as (pool, client):
        file = _write_layers(pool.work, "large", _LARGE, cpus=9)  # so that none starts
        acknowledged = call(pool, program("jobtrail"), "submit", file)
        listed = acknowledged + timed(queued, client)  # a query sees all that was acknowledged
        assert queued(client) == _LARGE
        yield figure("acknowledged", acknowledged, "s", via="cli", nodes=_LARGE)
        yield figure("listed", listed, "s", via="cli", nodes=_LARGE, target=10)

    with fresh_pool() as (pool, client):
        seconds = {"an array": [], "an array of the same file": [], "a DAG": []}

        def run(kind, *arguments):
            seconds[kind].append(call(pool, program("jobtrail"), "submit", "--wait", *arguments))
            assert client.summary("last")[0].states == {"completed": _JOBS}
            return seconds[kind][-1]

        def run_dag():
            return run("a DAG", _write_layers(pool.work, f"turn{len(seconds['a DAG'])}", _JOBS, cpus=1))

        (pool.work / "array.sub").write_text(_SUBMIT_FILE.format(cpus=1).replace("queue", f"queue {_JOBS}"))
        arrays = {
            "an array": ("--count", _JOBS, "--output", "/dev/null", "--", "/bin/true"),
            "an array of the same file": ("array.sub",),  # which has the files and variables of HTCondor's jobs too
        }
        for kind, arguments in arrays.items():
            ratios = in_turns(partial(run, kind, *arguments), run_dag, _TURNS)
            yield spread(f"a job of a DAG over one of {kind}", ratios, "times", jobs=_JOBS, target=2)
        for kind, each in seconds.items():
            yield spread(f"a job of {kind}", [1000 * s / _JOBS for s in each], "ms")


WORKLOADS = {"dag": dag}
