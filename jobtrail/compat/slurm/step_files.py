"""Where the input and output of a step's tasks are, by `--input`, `--output` and `--error`."""

import getpass
import os
import re
from pathlib import Path

from jobtrail.compat.slurm.step_size import job_id
from jobtrail.jobfiles.slurm import filenames
from jobtrail.jobfiles.slurm.options import Options
from jobtrail.streams.messages import Stream

_FOR_ONE_NODE = re.compile("%[0-9]*[tnN]")


class StepFiles:
    """A file that tasks of several nodes write is opened once, here. Any other is opened on its tasks' node."""

    def __init__(self, options: Options, number: int, nodes_of_ranks: list[str]) -> None:
        self._options, self._number, self._nodes_of_ranks = options, number, nodes_of_ranks
        self._node_ids = {node: at for at, node in enumerate(dict.fromkeys(nodes_of_ranks))}
        self._opened: dict[str, int] = {}

    @property
    def appends(self) -> bool:
        return (self._options.text("open-mode") or os.environ.get("SLURM_OPEN_MODE", "")).lower().startswith("a")

    def streams(self, rank: int) -> tuple[Stream, Stream, Stream]:
        source, output, error = (self._path(name, rank) for name in ("input", "output", "error"))
        is_fed = rank == 0 or "pty" not in self._options
        output_stream = self._sink("output", output) if output else 1
        usual_error_stream = output_stream if output else 2
        error_stream = self._sink("error", error) if error else usual_error_stream
        return source or (0 if is_fed else os.devnull), output_stream, error_stream

    def _sink(self, name: str, path: str) -> Stream:
        if _FOR_ONE_NODE.search(self._options.text(name) or "") and "label" not in self._options:
            return path
        if path not in self._opened:
            has_mode = "open-mode" in self._options or "SLURM_OPEN_MODE" in os.environ
            is_the_jobs = Path(path).exists() and os.path.samestat(Path(path).stat(), os.fstat(1))
            keeps = self.appends if has_mode else is_the_jobs
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if keeps else os.O_TRUNC)
            self._opened[path] = os.open(path, flags, 0o666)
        return self._opened[path]

    def _path(self, name: str, rank: int) -> str | None:
        """None is srun's own stream."""
        pattern, node = self._options.text(name) or "all", self._nodes_of_ranks[rank]
        is_rank = re.fullmatch("0|[1-9][0-9]{0,6}", pattern) and int(pattern) < len(self._nodes_of_ranks)
        if is_rank or pattern in ("all", "none"):
            return None if pattern == "all" or pattern == str(rank) else os.devnull
        job, index = job_id(), os.environ.get("SLURM_ARRAY_TASK_ID", filenames.NO_INDEX)
        known = {
            "j": job,
            "J": f"{job}.{self._number}",
            "A": os.environ.get("SLURM_ARRAY_JOB_ID", job),
            "a": index,
            "b": index[-1],
            "s": str(self._number),
            "t": str(rank),
            "n": str(self._node_ids[node]),
            "N": node,
            "r": os.environ.get("SLURM_RESTART_COUNT", "0"),
            "u": os.environ.get("SLURM_JOB_USER") or getpass.getuser(),
            "x": self._options.text("job-name") or os.environ.get("SLURM_JOB_NAME", ""),
        }
        return str(Path.cwd() / filenames.filled(pattern, known))
