"""Nextflow's `condor` executor, replayed: the file that it writes, the commands that it runs and how it reads them.

It reads a command's stderr and stdout as one text, so a line of advice would be taken for a job's id.
"""

import re

STATES = {"U": "PENDING", "I": "PENDING", "R": "RUNNING", "X": "ERROR", "C": "DONE", "H": "HOLD", "E": "ERROR"}
RESOURCES = (
    "request_cpus = 2",
    "machine_count = 1",
    "request_memory = 100 MB",
    "request_disk = 1.5 MB",
    "periodic_remove = (RemoteWallClockTime - CumulativeSuspensionTime) > 3600",
)


class Executor:
    def __init__(self, condor):
        self._condor = condor

    def submit(self, script, *directives):
        wrapper = self._condor.folder / ".command.run"
        wrapper.write_text(f"#!/bin/bash\n{script}\n")
        wrapper.chmod(0o755)
        lines = "universe = vanilla", "executable = .command.run", "log = .command.log", "getenv = true", *directives
        (self._condor.folder / ".command.condor").write_text("\n".join([*lines, "queue", ""]))
        return re.findall("[^ -]+", self._run("condor_submit --terse .command.condor"))[0]

    def states(self):
        """The rows are those between the heading and a blank line."""
        lines = iter(self._run("condor_q -nobatch").splitlines())
        assert any(line.startswith(" ID ") for line in lines)
        rows = iter(lambda: next(lines, "").split(), [])
        return {row[0]: STATES[row[5]] for row in rows}

    def kill(self, *jobs):
        self._run(f"condor_rm {' '.join(jobs)}")

    def _run(self, line):
        code, stdout, stderr = self._condor.run(line)
        assert code == 0, stderr
        return stderr + stdout
