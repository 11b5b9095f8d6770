"""The files that a DAG is made from."""

import hashlib
import os
from pathlib import Path

from jobtrail.events.limits import MIB, SCRIPT_BYTES
from jobtrail.jobfiles.dagman.model import Node
from jobtrail.jobfiles.model import BadJobFile, read_text

DAG_BYTES = 64 * MIB


class Sources:
    """Finds and reads them, each once."""

    def __init__(self) -> None:
        self._dag_bytes = 0
        self._texts: dict[str, str] = {}
        self._digests: dict[str, str] = {}
        self._here = Path.cwd()

    def find(self, node: Node, folder: str) -> str:
        """The path of a node's file, as short as messages should have it. Raises BadJobFile."""
        assert isinstance(node.file, str)
        path = Path(folder, node.file)
        shown = str(path.relative_to(self._here) if path.is_relative_to(self._here) else path)
        if os.path.isfile(path):  # noqa: PTH113 (Path raises on a name that is too long)
            return shown
        what = {"splice": "splice", "subdag": "sub-DAG"}.get(node.kind, "node")
        raise node.place.error(
            f"there is no file {shown[:300]} for the {what} {node.name[:300]}. A file that an earlier node or a PRE "
            "script writes is not supported: write it before you submit and let its job read what varies, or let "
            "the earlier node submit it with `jobtrail submit --wait`"
        )

    def dag_text(self, path: str) -> str:
        text = self._read(path, DAG_BYTES)
        self._dag_bytes += len(text)
        if self._dag_bytes > DAG_BYTES:
            raise BadJobFile(path, None, f"with it, the DAG's files are larger than the limit of {DAG_BYTES:,} bytes")
        return text

    def submit_text(self, path: str) -> str:
        if path not in self._texts:
            self._texts[path] = self._read(path, SCRIPT_BYTES)
        return self._texts[path]

    def digest(self, path: str) -> str:
        """The SHA-256 of a file that has been read."""
        return self._digests[os.path.realpath(path)]

    def _read(self, path: str, most: int) -> str:
        text = read_text(path, most)
        if text.startswith(("\udcff\udcfe", "\udcfe\udcff")):
            raise BadJobFile(path, None, "it is in UTF-16; save it as UTF-8")
        self._digests[os.path.realpath(path)] = hashlib.sha256(Path(path).read_bytes()).hexdigest()
        return text
