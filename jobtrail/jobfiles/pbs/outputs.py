"""Where a job's output and errors go."""

import os
import posixpath
import re
from collections.abc import Mapping

from jobtrail.jobfiles.model import literally
from jobtrail.jobfiles.pbs.options import Options
from jobtrail.jobfiles.slurm.values import choice

_HOST = re.compile(r"^[\w.-]+:(?=[/$~])|^localhost:")
_MARK = re.compile(r"\$(\w+)|\$\{(\w+)\}|\$\((\w+)\)|(\^array_index\^|%[IJ]|^~(?=/))")


class Outputs:
    """The names of a job's two files, with placeholders, relative to the folder that it was submitted from."""

    def __init__(self, options: Options, folder: str, name: str, env: Mapping[str, str]) -> None:
        self._options, self._folder = options, folder
        self._name = literally(name.replace("/", "_"))
        is_array = "-t" in options or "-J" in options
        job = "{submission}[{index}]" if is_array else "{submission}"
        known = {"HOME": env.get("PBS_O_HOME"), "~": env.get("PBS_O_HOME"), "USER": env.get("PBS_O_LOGNAME"), **env}
        self._values = {
            **{variable: literally(value) for variable, value in known.items() if value is not None},
            **dict.fromkeys(("PBS_JOBID", "MOAB_JOBID", "JOBID"), job),
            **dict.fromkeys(("PBS_JOBNAME", "MOAB_JOBNAME", "JOBNAME"), self._name),
            **dict.fromkeys(("PBS_ARRAYID", "PBS_ARRAY_INDEX", "MOAB_JOBARRAYINDEX", "^array_index^", "%I"), "{index}"),
            "%J": "{submission}",
        }

    def names(self) -> tuple[str, str | None]:
        """The name of the output, and that of the errors unless they join it."""
        joined = self._options.parsed("-j", lambda text: choice(text, "oe", "eo", "n")) or "n"
        if joined == "n":
            return self.file("o"), self.file("e")
        kept, dropped = ("o", "e") if joined == "oe" else ("e", "o")
        self._options.note(f"-{dropped}", f"has no effect beside -j {joined}")
        return self.file(kept), None

    def file(self, stream: str) -> str:
        """The name of the output for `o`, and of the errors for `e`."""
        option = f"-{stream}"
        typed = _HOST.sub("", self._options.text(option) or "")
        path = self._filled(option, typed)
        if not path or path.endswith("/") or os.path.isdir(posixpath.join(self._folder, path)):  # noqa: PTH112
            path = posixpath.join(path, f"{self._name}.{stream}{{submission}}")
            if "-J" in self._options:
                path += ".{index}"
        # Torque gives each job of an array its own file, whatever the name.
        needs_index = "-t" in self._options and "{index}" not in path and not path.startswith("/dev/")
        return path + "-{index}" if needs_index else path

    def _filled(self, option: str, typed: str) -> str:
        path, done = "", 0
        for mark in _MARK.finditer(typed):
            if (value := self._values.get(mark[mark.lastindex or 0])) is None:
                self._options.note(option, f"has {mark[0][:80]}, which the job lacks, so it stays in the name")
                continue
            path, done = path + literally(typed[done : mark.start()]) + value, mark.end()
        return path + literally(typed[done:])
