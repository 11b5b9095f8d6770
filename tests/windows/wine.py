"""A Windows machine, played by Wine. It sees this machine's files as its drive Z:."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.processes import processes_where
from tests.support.waiting import wait_until

WINE = "/usr/lib/wine/wine64"
FOLDER = Path(__file__).parents[2] / ".windows"
ENVIRONMENT = {
    "WINEPREFIX": str(FOLDER / "prefix"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=",  # a crash would wait in the debugger
    "LC_ALL": "C.UTF-8",
}
PATIENCE_S = 120  # Wine's server handles each call to the system, so on a busy machine Python starts very slowly
FILESYSTEM = "desk"
ASKS_FOR_WINDOWS = 'OpSys == "WINDOWS"'


def on_z(path):
    return "Z:" + str(path).replace("/", "\\")


PYTHON = on_z(FOLDER / "python" / "python.exe")


def python(code, *arguments):
    return [PYTHON, "-I", "-S", "-c", code, *arguments]


def row_of(client, job):
    [row] = client.show(job)
    return row


def processes_with(word):
    """Those of Windows's Python that have this argument, as Linux sees them."""
    return processes_where(lambda process: any(word in argument for argument in process.cmdline()))


class Windows:
    def __init__(self, pool, client):
        self._pool, self._client = pool, client
        self._env = {"PATH": os.defpath, "JOBTRAIL_HOME": on_z(pool.work.parent / "windows-home"), **ENVIRONMENT}
        self._env["MACHINE"] = str(pool.home)  # other tests' machines are in the same Wine
        self._workers = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop_workers()

    def stop_workers(self):
        for worker in self._workers:
            self.stop(worker)

    def start(self, *args, cwd=None, env=None):
        """Python gets pipes, as under Wine it cannot start with a file of Linux's for a stream."""
        env = self._env | {"JOBTRAIL_PROFILE": on_z(self._pool.profile_path)} | (env or {})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([WINE, PYTHON, *map(str, args)], cwd=cwd or self._pool.work, env=env, **pipes)

    def python(self, *args, check=True, input="", **where):
        with self.start(*args, **where) as process:
            try:
                process.stdin.write(input.encode())
                process.stdin.close()
                output = _decoded(process.stdout.read())
                process.wait(PATIENCE_S)
            finally:
                process.kill()
            done = subprocess.CompletedProcess(args, process.returncode, output, _text(process.stderr))
        assert not check or done.returncode == 0, done
        return done

    def run(self, *args, **how):
        return self.python("-m", "jobtrail", *args, **how)

    def rows(self, *args):
        return [json.loads(line) for line in self.run(*args, "--json").stdout.splitlines()]

    def as_node(self, name):
        """The variable that gives a worker its credentials."""
        if not (profile := self._pool.work.parent / f"{name}.json").exists():
            self._pool.run("node", "enrol", name, "--out", profile)
        return {"JOBTRAIL_PROFILE": on_z(profile)}

    def start_worker(self, name, *options):
        """Gives its process once it has joined."""
        joins = len(self._client.history(type="node_joined"))
        env = {"JOBTRAIL_PROFILE": ""} if "--token" in options else self.as_node(name)
        worker = self.start("-m", "jobtrail", "worker", "--name", name, "--any-user", *options, env=env)
        self._workers.append(worker)

        def has_joined():
            assert worker.poll() is None, _text(worker.stderr)
            return len(self._client.history(type="node_joined")) > joins

        wait_until(has_joined, PATIENCE_S)
        return worker

    def shepherds(self):
        program, machine = "windows.shepherd import main", self._env["MACHINE"]
        return processes_where(lambda it: program in str(it.cmdline()) and it.environ().get("MACHINE") == machine)

    def stop(self, worker):
        """By Ctrl-C. Gives its exit code."""
        if not worker.stderr.closed:
            with worker:
                worker.send_signal(signal.SIGCONT)
                worker.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(PATIENCE_S)
                worker.kill()
                log = _text(worker.stderr)
            print(log)  # shown if the test has failed
            assert "Traceback" not in log
        return worker.returncode

    def submit(self, argv, folder, **options):
        """From Linux, a job for a folder of the Windows machine. Gives its id."""
        return f"{self._client.submit(argv, cwd=on_z(folder), filesystem=FILESYSTEM, **options).id}.0"


def _text(pipe):
    """What is in it now. A detached child, such as a courier, may keep it open."""
    os.set_blocking(pipe.fileno(), False)
    return _decoded(pipe.read() or b"")


def _decoded(content):
    return content.decode(errors="replace").replace("\r\n", "\n")
