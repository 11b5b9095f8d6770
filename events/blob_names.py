"""How a stored environment or script is named: a keyed digest of its content, and then its size in KiB."""

import hashlib
import hmac
import re

from jobtrail.events import limits

_NAME = re.compile(r"[0-9a-f]{32}(-[0-9]{1,5})?")
_SIZE_STEP_KIB = 4  # about what the smallest blob costs the bus, and too coarse to tell anything of a secret


def blob_name(key: bytes, owner: str, content: bytes) -> str:
    """The name under which an owner's blob is stored.

    The digest is keyed so that a reader of the log cannot test guesses at a secret.
    """
    digest = hmac.new(key, owner.encode() + b"\0" + content, hashlib.sha256).hexdigest()[:32]
    steps = max(1, -(-len(content) // (_SIZE_STEP_KIB * limits.KIB)))
    return f"{digest}-{steps * _SIZE_STEP_KIB}"


def is_blob_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def size_kib(name: str) -> int:
    """What a blob counts for. A name from before sizes were part of names counts as the smallest."""
    return int(name.partition("-")[2] or _SIZE_STEP_KIB)


def without_size(name: str) -> str:
    return name.partition("-")[0]
