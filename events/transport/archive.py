"""The archive: the log's old commits, as compressed segments in a folder.

A segment is a line of JSON, its header, and then an xz stream with a commit on each line. The hash that each commit
holds of the one before is left out, as it cannot be compressed and can be worked out. So a reader gets back the stored
bytes, and they lead to the header's hash only if all are as they were.
"""

import lzma
import os
import re
import stat
import sys
import tempfile
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobtrail.events import profile
from jobtrail.events.commit import commit_hash
from jobtrail.events.errors import LogDamaged
from jobtrail.events.transport.syncing import sync_path

FORMAT = 1
VARIABLE = "JOBTRAIL_ARCHIVE"
DRAFT_PREFIX = ".draft-"

_NAME = re.compile(r"([0-9]{12})-([0-9]{12})\.segment")
_WITHOUT_LINK = b'"previous":0'
_XZ_PRESET = 2


class SegmentDamaged(LogDamaged):
    """A segment cannot be read as it was written. The message names it."""


class Header(Struct, frozen=True):
    """What a segment says of itself."""

    format: int
    previous: str
    """The hash of the commit before its first."""
    hash: str
    """That of its last."""
    size_bytes: int
    """Of its commits, as the bus stored them."""
    submissions: tuple[int, int] | None
    """The lowest and the highest number of those whose commands it has, so that an erasure can pass over it."""
    checksum: int = 0
    """Of the other fields, as the hashes do not vouch for them all."""

    def with_checksum(self) -> "Header":
        return replace(self, checksum=zlib.crc32(msgspec.json.encode(replace(self, checksum=0))))


class Segment(NamedTuple):
    """The file that has the commits from `first` to `last`."""

    first: int
    last: int
    path: Path

    def header(self) -> Header:
        """The file's first line, decoded. Raises LogDamaged."""
        try:
            with self.path.open("rb") as file:
                header = msgspec.json.decode(file.readline(4096), type=Header)
        except (OSError, UnicodeError, msgspec.DecodeError) as error:
            raise self._damaged(error) from None
        if header.format != FORMAT:
            raise self._damaged(f"it has format {header.format}, and this jobtrail reads format {FORMAT}")
        if header != header.with_checksum():
            raise self._damaged("its first line does not fit its checksum")
        return header

    def commits(self) -> list[bytes]:
        """The commits, as the log stored them. Raises LogDamaged."""
        header = self.header()
        try:
            lines = lzma.decompress(self.path.read_bytes().partition(b"\n")[2]).split(b"\n")
        except (OSError, lzma.LZMAError) as error:
            raise self._damaged(error) from None
        commits, previous = [], header.previous
        for line in lines:
            commits.append(line.replace(_WITHOUT_LINK, _link(previous), 1))
            previous = commit_hash(commits[-1])
        if (len(commits), previous) != (self.last - self.first + 1, header.hash):
            raise self._damaged("its commits do not lead to the hash that it records")
        return commits

    def write(self, previous: str, commits: list[bytes], submissions: tuple[int, int] | None) -> None:
        """Writes the file, which gets its name only once it is on disk and has been read back.

        Raises OSError and LogDamaged.
        """
        hashes = [previous, *map(commit_hash, commits)]
        lines = (
            stored.replace(_link(before), _WITHOUT_LINK, 1) for stored, before in zip(commits, hashes, strict=False)
        )
        header = Header(FORMAT, previous, hashes[-1], sum(map(len, commits)), submissions).with_checksum()
        content = msgspec.json.encode(header) + b"\n" + lzma.compress(b"\n".join(lines), preset=_XZ_PRESET)
        with drafted(self.path) as path:
            draft = self._replace(path=path)
            draft.path.write_bytes(content)
            if draft.commits() != commits:
                raise self._damaged("it does not read back as it was written")

    def _damaged(self, cause: object) -> SegmentDamaged:
        return SegmentDamaged(f"the archive's segment {self.path} is damaged or was altered ({cause})")


class Archive:
    """A folder of segments, which hold the log's oldest commits."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(os.environ.get(VARIABLE) or profile.home() / "archive").absolute()

    def segments(self) -> list[Segment]:
        """The segments, in order. Their names alone are read."""
        named = ((_NAME.fullmatch(path.name), path) for path in self.folder.glob("*.segment"))
        return sorted(Segment(int(match[1]), int(match[2]), path) for match, path in named if match)

    def is_readable(self) -> bool:
        """Whether this account can read a segment. Its cost does not grow with their number."""
        try:
            with os.scandir(self.folder) as entries:
                return any(_NAME.fullmatch(each.name) and os.access(each, os.R_OK) for each in entries)
        except OSError:
            return False

    def new_segment(self, first: int, last: int) -> Segment:
        return Segment(first, last, self.folder / f"{first:012}-{last:012}.segment")

    def segment_of(self, sequence: int) -> Segment | None:
        segments = self.segments()
        at = bisect_left(segments, sequence, key=lambda segment: segment.last)
        return segments[at] if at < len(segments) and segments[at].first <= sequence else None

    def commits_from(self, sequence: int, trimmed: int) -> list[bytes]:
        """From this one to its segment's end. The bus no longer has those up to `trimmed`. Raises LogDamaged."""
        if segment := self.segment_of(sequence):
            return segment.commits()[sequence - segment.first :]
        segments = self.segments()
        first = max((each.last + 1 for each in segments if each.last < sequence), default=1)
        last = min((each.first - 1 for each in segments if each.first > sequence), default=trimmed)
        hint = "" if segments else f". If the archive is elsewhere, set {VARIABLE} to its folder"
        if os.access(self.folder, os.F_OK) and not os.access(self.folder, os.R_OK | os.X_OK):
            hint = f". This account may not read {self.folder}"
        raise self._gap(sequence, self.new_segment(first, last), hint)

    def check_no_gap(self) -> None:
        """Raises LogDamaged if a segment is missing before the last one."""
        expected = 1
        for segment in self.segments():
            if segment.first > expected:
                raise self._gap(expected, self.new_segment(expected, segment.first - 1))
            expected = segment.last + 1

    def _gap(self, sequence: int, missing: Segment, hint: str = "") -> LogDamaged:
        return LogDamaged(
            f"the log has a gap: commit {sequence} is missing. The bus no longer has it, and the archive lacks "
            f"{missing.path}, or the segments that make that up{hint}"
        )


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Where to write a file of the archive. If the block ends well, the file gets its name, and outlasts a crash."""
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=path.parent) as scratch:
        share_as_folder(Path(scratch), path.parent)
        yield (draft := Path(scratch, path.name))
        share_as_folder(draft, path.parent)
        sync_path(draft)
        draft.replace(path)
        sync_path(path.parent)


def share_as_folder(path: Path, folder: Path) -> None:
    """Gives the folder's owner and group the rights that they have to the folder, and others none.

    So the services can use what an admin's command has written, whatever that one's account and umask.
    """
    status = folder.stat()
    if sys.platform != "win32":
        with suppress(PermissionError):  # the folder's owner need not be in its group
            os.chown(path, status.st_uid if os.geteuid() == 0 else -1, status.st_gid, follow_symlinks=False)
    path.chmod(status.st_mode & (stat.S_ISGID | 0o770 if path.is_dir() else 0o660))


def _link(previous: str) -> bytes:
    return b'"previous":"' + previous.encode() + b'"'
