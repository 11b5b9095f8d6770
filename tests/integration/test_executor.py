import asyncio
import gc
import os
import re
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, as_completed, wait
from itertools import count, islice
from pathlib import Path

import cloudpickle
import pytest

import jobtrail
from jobtrail.client.submitting import Submitter
from tests.support.waiting import PATIENCE_S, wait_until


@pytest.fixture(scope="module", autouse=True)
def _as_in_a_script():
    """Jobs get this module's functions and classes by value, as they do those of `__main__`."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture(autouse=True)
def _at_the_pool(shared_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JOBTRAIL_PROFILE", str(shared_pool.profile_path))


@pytest.fixture(scope="module")
def client(shared_pool):
    with shared_pool.connect_sync() as client:
        yield client


@pytest.fixture
def executor():
    executor = jobtrail.Executor()
    yield executor
    executor.shutdown(cancel_futures=True)


def for_ever():
    signal.pause()


def throw(make):
    raise make()


def states(client, jobs):
    return [row.state for row in client.show(jobs)]


def python(source):
    return subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


class Picky(Exception):
    def __init__(self, code, place):
        super().__init__(f"code {code} at {place}")
        self.code = code


class Garbling(Exception):
    def __init__(self, code):
        super().__init__(f"code {code}")


class Unloadable:
    def __reduce__(self):
        return int, ("not here",)


def test_the_example_of_the_manual_works_and_leaves_nothing_behind(tmp_path, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "executor.md").read_text()
    exec(re.search("```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert re.match(r"285\n\d+\.0 ValueError", capsys.readouterr().out)
    assert list(tmp_path.iterdir()) == []


def test_a_call_is_a_job_with_the_options_and_the_callers_imports(client, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "only_here.py").write_text("import os\ndef place(a, fn): return a, fn, os.getcwd()")
    monkeypatch.syspath_prepend("lib")
    from only_here import place

    with jobtrail.Executor(cpus=2, time="1h", folder=tmp_path / "far" / "away") as executor:
        assert stat.S_IMODE(executor.folder.stat().st_mode) == 0o700
        future, talker = executor.submit(place, 1, fn=2), executor.submit(print, "hello")
    assert isinstance(future, Future)
    assert future.result() == (1, 2, str(tmp_path))
    [row] = client.show(future.job_id)
    assert (row.name, row.cpus, row.time_limit_s, row.state) == ("place", 2, 3600, "completed")
    assert executor.folder.parent == tmp_path / "far" / "away"
    assert {path.name: path.read_text() for path in executor.folder.iterdir()} == {f"{talker.job_id}.out": "hello\n"}
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(print)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.map(print, [])


def test_map_is_one_array_in_order(executor, client):
    assert list(executor.map(pow, range(7), count(), chunksize=3)) == [n**n for n in range(7)]
    assert states(client, "last") == ["completed"] * 3
    assert list(executor.map(abs, [])) == list(executor.map(abs)) == []
    assert list(islice(executor.map(abs, count(), buffersize=2), 3)) == [0, 1, 2]
    with pytest.raises(ValueError, match="chunksize must be at least 1"):
        executor.map(abs, [1], chunksize=0)


def test_a_large_map_stores_its_function_once_and_is_removed_when_time_is_up(client):
    ballast = os.urandom(100_000)
    with jobtrail.Executor(hold=True) as executor:
        results = executor.map(lambda n: ballast[n], range(10_000), timeout=0)
        [stored] = executor.folder.iterdir()
        assert stored.stat().st_size < 1_000_000
        wait_until(lambda: client.summary(state="held"))
        with pytest.raises(TimeoutError):
            next(results)
    assert client.summary("last")[0].states == {"removed": 10_000}


def test_results_come_as_jobs_end_and_a_dropped_iterator_removes_the_rest(executor, client):
    results = executor.map(lambda n: n and for_ever(), range(3))
    assert next(results) == 0
    del results
    assert client.wait("last", timeout=PATIENCE_S).states == {"completed": 1, "removed": 2}


def test_exceptions_keep_their_types_and_tracebacks(executor):
    makers = {
        "'gone'": lambda: KeyError("gone"),
        "[Errno 2] lost: 'file'": lambda: FileNotFoundError(2, "lost", "file"),
        "code 7 at home": lambda: Picky(7, "home"),
        "code 8": lambda: Garbling(8),
        "3": lambda: SystemExit(3),
        "0": lambda: SystemExit(0),
    }
    futures = {message: executor.submit(throw, make) for message, make in makers.items()}
    locked = executor.submit(throw, lambda: ValueError("bad", threading.Lock()))
    for message, future in futures.items():
        error = future.exception()
        assert (type(error), str(error)) == (type(makers[message]()), message)
        assert f"in job {future.job_id}\nTraceback" in str(error.__cause__)
        assert "in throw\n    raise make()" in str(error.__cause__)
    assert futures["code 7 at home"].exception().code == 7
    assert futures["3"].exception().code == 3
    with pytest.raises(ValueError, match=r"'bad', '<unlocked"):
        locked.result()


def test_what_cannot_be_pickled_or_unpickled_is_an_error_of_its_own_call(executor):
    argument, result = executor.submit(id, threading.Lock()), executor.submit(threading.Lock)
    unloadable, fine = executor.submit(Unloadable), executor.submit(lambda: lambda: 5)
    with pytest.raises(TypeError, match="cannot pickle"):
        argument.result()
    assert argument.job_id is None
    with pytest.raises(TypeError, match="its result cannot be pickled"):
        result.result()
    with pytest.raises(ValueError, match="cannot be unpickled here"):
        unloadable.result()
    assert fine.result()() == 5


def test_a_job_that_dies_says_why(executor, client, tmp_path, monkeypatch):
    def die():
        print("last words")
        os.kill(os.getpid(), signal.SIGKILL)

    (module := tmp_path / "soon_gone.py").write_text("def call(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    import soon_gone

    module.unlink()
    killed, silent, removed = executor.submit(die), executor.submit(os._exit, 0), executor.submit(for_ever)
    unimportable = executor.submit(soon_gone.call)
    client.remove(removed.job_id, reason="in the way")
    for future, ending, words in [
        (killed, "signalled", "(?s)SIGKILL.*last words"),
        (silent, "exited", "no result.*completed"),
        (removed, "removed", "in the way"),
        (unimportable, "exited", "No module named 'soon_gone'"),
    ]:
        with pytest.raises(jobtrail.JobFailed, match=words) as caught:
            future.result()
        assert (caught.value.job_id, caught.value.ending) == (future.job_id, ending)


def test_a_job_that_the_system_holds_is_an_error_and_is_removed(client, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with jobtrail.Executor() as executor:
        future = executor.submit(abs, 1)
    with pytest.raises(jobtrail.JobFailed, match=r"is held.*/no/such/python"):
        future.result()
    assert states(client, future.job_id) == ["removed"]


def test_a_retry_does_not_give_the_outcome_of_an_earlier_attempt():
    def twice(then):
        return then() if os.environ["JOBTRAIL_ATTEMPT"] == "2" else 1 / 0

    with jobtrail.Executor(retries=1) as executor:
        mended, died = executor.submit(twice, lambda: "mended"), executor.submit(twice, lambda: os._exit(1))
    assert mended.result() == "mended"
    assert isinstance(died.exception(), jobtrail.JobFailed)


def test_cancel_and_shutdown(client):
    with jobtrail.Executor(hold=True) as executor:
        running, waiting = executor.submit(for_ever), executor.submit(for_ever)
        client.release(running.job_id)
        wait_until(running.running)
        assert (repr(running), waiting.running()) == (f"<JobFuture {running.job_id} running>", False)
        executor.shutdown(wait=False, cancel_futures=True)
        assert (running.done(), waiting.cancelled()) == (False, True)
        assert running.cancel()
        assert wait([running, waiting], timeout=0).not_done == set()
    with pytest.raises(CancelledError):
        running.result()
    assert states(client, [running.job_id, waiting.job_id]) == ["removed"] * 2


def test_threads_and_callbacks_share_it(executor):
    chained = Future()
    executor.submit(sys.exit).add_done_callback(Future.result)  # raises SystemExit on the executor's thread
    executor.submit(abs, -9).add_done_callback(lambda done: chained.set_result(executor.submit(str, done.result())))
    with ThreadPoolExecutor(4) as threads:
        futures = list(threads.map(lambda n: executor.submit(abs, -n), range(8)))
    assert sorted(future.result() for future in as_completed(futures)) == list(range(8))
    assert chained.result().result() == "9"


async def test_inside_a_running_loop():
    with jobtrail.Executor() as executor:
        assert await asyncio.get_running_loop().run_in_executor(executor, abs, -1) == 1
        assert executor.submit(abs, -2).result() == 2


def test_it_has_one_thread_which_ends_after_it_is_dropped(tmp_path):
    before = set(threading.enumerate())
    future = jobtrail.Executor().submit(abs, -1)
    [thread] = set(threading.enumerate()) - before
    gc.collect()
    assert future.result() == 1
    thread.join()
    assert list(tmp_path.iterdir()) == []


def test_bad_input(tmp_path, caplog):
    (tmp_path / "file").touch()
    for options, error, words in [
        ({"count": 2}, TypeError, "unexpected keyword 'count'"),
        ({"memory": "lots"}, jobtrail.Invalid, "lots"),
        ({"folder": "file/below"}, jobtrail.Invalid, "cannot make a folder"),
        ({"folder": "{id}"}, jobtrail.Invalid, "placeholder"),
        ({"profile": "none.json"}, jobtrail.Unreachable, "does not exist"),
    ]:
        with pytest.raises(error, match=words):
            jobtrail.Executor(**options)
    with jobtrail.Executor(after="ok:999999") as executor:
        with pytest.raises(jobtrail.Refused, match="999999"):
            executor.submit(abs, 1).result()
        with pytest.raises(TypeError, match="not callable"):
            executor.map(None, [1])
    with jobtrail.Executor(cpus=999) as executor:
        future = executor.submit(abs, 1)
        wait_until(lambda: "no node could ever run it" in caplog.text)
        future.cancel()
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    "program",
    [
        "with jobtrail.Executor() as executor: start(executor); time.sleep(1000)",
        "with jobtrail.Executor() as executor: start(executor); executor.shutdown()",
        "start(executor := jobtrail.Executor()); time.sleep(1000)",
    ],
)
def test_ctrl_c_removes_the_jobs(program, client, tmp_path):
    start = "def start(executor): print(executor.submit(time.sleep, 1000).job_id, flush=True)"
    with python(f"import jobtrail, time\n{start}\n{program}") as process:
        job = process.stdout.readline().strip()
        wait_until(lambda: states(client, job) == ["running"])
        process.send_signal(signal.SIGINT)
        assert "removing the executor's jobs (1)" in process.stderr.read()
    assert states(client, job) == ["removed"]
    assert list(tmp_path.iterdir()) == []


def test_a_program_waits_for_its_calls_at_exit(tmp_path):
    with python("import jobtrail, os; executor = jobtrail.Executor(); executor.submit(os.mkdir, 'made')") as process:
        assert process.communicate() == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == ["made"]


def test_a_submit_whose_answer_is_lost_makes_one_job(executor, monkeypatch, caplog):
    submit, answers = Submitter.submit, []

    async def lose_the_first(self, draft):
        answers.append(await submit(self, draft))
        if len(answers) == 1:
            raise jobtrail.Unreachable("no answer")
        return answers[-1]

    monkeypatch.setattr(Submitter, "submit", lose_the_first)
    future = executor.submit(abs, -1)
    assert future.result() == 1
    assert [f"{answer.id}.0" for answer in answers] == [future.job_id] * 2
    assert "waits for the pool: no answer" in caplog.text


def test_it_rides_through_a_restart_of_the_services(shared_pool, client):
    with jobtrail.Executor(hold=True) as executor:
        before = executor.submit(abs, -1)
        assert before.job_id
        for service in ("bus", "controller", "projector"):
            shared_pool.kill(service)
        after = executor.submit(abs, -2)
        client.release([before.job_id, after.job_id])
    assert (before.result(), after.result()) == (1, 2)
