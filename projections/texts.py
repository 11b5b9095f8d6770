"""Long texts, stored once.

One command can give its reason to very many runs of jobs. What is stored for each run carries a key instead, which is
made from the text alone, so that it is the same however the log was batched.
"""

import hashlib
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from jobtrail.projections.lifecycle import Job

_LONGEST_INLINE_BYTES = 128
_MARK = "\x01"
_DIGEST_BYTES = 15
_KEY_CHARS = len(_MARK) + 2 * _DIGEST_BYTES

ALWAYS_INLINE_CHARS = _KEY_CHARS - 1
"""A text of this length is no key and needs none, whatever its characters. Hot loops test for that first."""


class Keys:
    """Gives long texts their keys."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}

    def short(self, text: str) -> str:
        """The text itself, or its key. A text that looks like a key gets one too."""
        if len(text) <= ALWAYS_INLINE_CHARS:
            return text
        if key := self._keys.get(text):
            return key
        if len(encoded := text.encode()) <= _LONGEST_INLINE_BYTES and not is_key(text):
            return text
        key = self._keys[text] = _MARK + hashlib.blake2b(encoded, digest_size=_DIGEST_BYTES).hexdigest()
        return key

    def texts(self) -> dict[str, str]:
        """Every text that has got a key, by that key."""
        return {key: text for text, key in self._keys.items()}


def is_key(stored: str) -> bool:
    return len(stored) == _KEY_CHARS and stored[0] == _MARK


def reasons_of(job: Job) -> Iterator[str]:
    for hold in job.holds:
        yield hold.reason
    if job.verdict:
        yield job.verdict.reason


def with_reasons(job: Job, convert: Callable[[str], str]) -> Job:
    """The job with its reasons turned into keys, or back."""
    if job.holds:
        job = replace(job, holds=tuple([replace(hold, reason=convert(hold.reason)) for hold in job.holds]))
    if (verdict := job.verdict) and len(verdict.reason) > ALWAYS_INLINE_CHARS:
        job = replace(job, verdict=replace(verdict, reason=convert(verdict.reason)))
    return job
