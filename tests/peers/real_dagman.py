"""Runs DAG files under the real DAGMan, in the sandbox of the peers' harness.

Run as a program, this is the other end: it reads the files and the cases as JSON, and prints what became of each.
"""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The sandbox has only /tmp to write in, and by default DAGMan refuses a log there.
_SETTINGS = ["DAGMAN_USER_LOG_SCAN_INTERVAL = 1", "DAGMAN_USE_STRICT = 0"]
_PATIENCE_S = 240


def run(folder, submits):
    """Gives HTCondor's version and, for each case and each of its submits, the exit code and the new trace."""
    from tests.peers import sandboxed  # late, as the other end does not have it

    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    return sandboxed.ask(__file__, [files, submits])


def _serve():
    import tempfile

    from peer_htcondor import HTCondor

    def run_case(case):
        folder = Path(tempfile.mkdtemp())
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        results, seen, log = [], 0, f"{case}.dagman.log"
        for _ in range(submits[case]):
            for argv in (["condor_submit_dag", case], ["condor_wait", "-wait", str(_PATIENCE_S), log]):
                subprocess.run(argv, cwd=folder, env=peer.env, check=True, stdout=subprocess.DEVNULL)
            assert (folder / "trace").exists(), (folder / f"{case}.dagman.out").read_text()[-3000:]
            trace = (folder / "trace").read_text().splitlines()
            results.append((int(re.findall(r"return value (\d+)", (folder / log).read_text())[-1]), trace[seen:]))
            seen = len(trace)
        return results

    files, submits = json.load(sys.stdin)
    peer = HTCondor(Path(tempfile.mkdtemp()), _SETTINGS)
    try:
        peer.start()
        with ThreadPoolExecutor(len(submits)) as threads:  # DAGMan is slow to poll
            print(json.dumps([peer.version(), dict(zip(submits, threads.map(run_case, submits), strict=True))]))
    finally:
        peer.stop()


if __name__ == "__main__":
    _serve()
