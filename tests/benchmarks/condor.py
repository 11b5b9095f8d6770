"""The real HTCondor of the peers' harness, whose commands are timed on request in its own sandbox.

Run as a program, this is the other end: it reads the name of a piece of work, does it, and prints the seconds.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

_ENTER = "import sandbox, sys; sandbox.install(); sys.exit(sandbox.run(['python3', '-B', '-c', sys.argv[1]]))"


@contextmanager
def real_condor():
    """Gives a function of `hold`, `release` or `submit`; or None, unless PEERS names the harness's folder."""
    if not (harness := os.environ.get("PEERS")):
        yield None
        return

    def ask(work):
        print(work, file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    argv = [sys.executable, "-B", "-c", _ENTER, Path(__file__).read_text()]
    with subprocess.Popen(argv, cwd=harness, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline(), "HTCondor did not start"
        yield ask


def _serve():
    import tempfile

    from peer_htcondor import PARKED, HTCondor

    def call(*argv):
        start = time.perf_counter()
        subprocess.run(argv, env=peer.env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return time.perf_counter() - start

    peer = HTCondor(Path(tempfile.mkdtemp()), [])
    try:
        peer.start()
        job = peer.submit_parked("cli", held=False)
        print("ready", flush=True)
        for number, work in enumerate(map(str.strip, sys.stdin), 1):
            if work == "submit":
                settings = PARKED | {"hold": "true", "arguments": number, "request_memory": number}
                file = peer.folder / f"{number}.sub"
                file.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()) + "queue\n")
            print(call(f"condor_{work}", file if work == "submit" else job), flush=True)
    finally:
        peer.stop()


if __name__ == "__main__":
    _serve()
