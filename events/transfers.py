"""Which files a job takes to its node, and which it brings back."""

import posixpath
import re
from collections.abc import Callable
from typing import Literal, Self
from urllib.parse import parse_qs, unquote, urlsplit

from msgspec import field
from msgspec.structs import replace

from jobtrail.events.errors import Invalid
from jobtrail.events.record import Record

_URL = re.compile("https?://", re.IGNORECASE)
_URL_PATH = re.compile("://[^/?#]*([^?#]*)")
_URL_WITH_LOGIN = re.compile("[^/]*//[^/?#]*@")
_SHA256 = re.compile("[0-9a-fA-F]{64}")
_ABSOLUTE = re.compile("/|[A-Za-z]:/")
_CHUNK_NAME = re.compile("[0-9a-f]{40}-[0-9]{1,7}")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


class Transfer(Record, frozen=True):
    """The job runs in a scratch folder. Paths are relative to the job's own folder."""

    inputs: tuple[str, ...] = ()
    """Paths, and http(s) URLs. Of a folder whose name ends in a slash, only the contents move."""
    executable: bool = True
    """Whether the program is copied in too."""
    outputs: tuple[str, ...] | None = None
    """None is every file at the top of the scratch folder that the job made or changed."""
    remaps: dict[str, str] = field(default_factory=dict)
    keeps_paths: bool = False
    """Whether a file keeps its relative path, both ways. Otherwise it keeps only its last name."""
    saves_on_eviction: bool = False
    """Whether an attempt that is stopped leaves its scratch folder to the next."""
    by_store: Literal["always", "if_needed"] = "if_needed"
    """When the files go through the file store. It is not needed on a node that has the job's own file system."""
    stored: str | None = None
    """The name of the inputs' manifest in the file store. With it, the job can run on any file system."""
    courier: str | None = None
    """The name of the process that takes the outputs from the store to the job's own folder."""

    def destination(self, path: str) -> str:
        """Where a file goes, relative to the folder that receives it. Empty is that folder itself."""
        if is_url(path):
            name = posixpath.basename(unquote(_URL_PATH.findall(path)[0]))
        elif self.keeps_paths and stays_inside(path):
            name = posixpath.normpath(path)
        else:
            name = posixpath.basename(path)
        return "" if name in (".", "..") else name

    def filled(self, fill: Callable[[str], str]) -> Self:
        """A copy with the placeholders in its paths filled."""
        outputs = self.outputs and tuple(map(fill, self.outputs))
        remaps = {fill(name): fill(path) for name, path in self.remaps.items()}
        return replace(self, inputs=tuple(map(fill, self.inputs)), outputs=outputs, remaps=remaps)

    def check(self) -> None:
        """Raises Invalid."""
        if not (self.stored is None or is_chunk_name(self.stored)):
            raise Invalid("the name of the job's stored inputs is not one that the file store gives")
        if self.courier is not None:
            check_plain_name("a courier", self.courier)
        for path in self.inputs:
            # The node checks one with placeholders, once they are filled.
            if is_url(path) and ("{" not in path or _URL_WITH_LOGIN.match(path)):
                check_url(path)
        if self.by_store == "always":
            for path in self.outputs or ():
                if not stays_inside(path):
                    raise Invalid(f"the output {path[:200]!r} is outside the job's folder; name it relative to that")


class Returned(Record, frozen=True):
    """What an attempt left in the file store."""

    manifest: str
    files: int
    size_bytes: int
    is_delivered: bool = False
    """Whether it had reached the job's own folder when the attempt ended."""
    error: str = ""
    """What kept a courier that was there from delivering it."""


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def check_url(url: str) -> None:
    """Raises Invalid if no node could fetch it."""
    if _URL_WITH_LOGIN.match(url):
        raise Invalid("a URL cannot have a login, as the log would keep it; let the job fetch that file itself")
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError("it has no host, or the port 0")
        if not (url.isascii() and url.isprintable()) or " " in url:
            raise ValueError("write spaces and other special characters like %20")
        if not all(map(_SHA256.fullmatch, parse_qs(parts.fragment, keep_blank_values=True).get("sha256", ()))):
            raise ValueError("a SHA-256 has 64 hexadecimal digits")
    except ValueError as error:
        raise Invalid(f"the URL {url[:200]!r} is not valid: {str(error)[:200]}") from None


def stays_inside(path: str) -> bool:
    """Whether the path is relative, and never climbs out of its folder."""
    return not _ABSOLUTE.match(path) and ".." not in path.split("/")


def is_chunk_name(text: str) -> bool:
    return _CHUNK_NAME.fullmatch(text) is not None


def check_plain_name(of_what: str, name: str) -> None:
    """Raises Invalid unless it will do as the name of a courier or of a file system."""
    if not _PLAIN_NAME.fullmatch(name):
        raise Invalid(f"{name[:80]!r} is not a name for {of_what}: use up to 128 letters, digits and _ . -")
