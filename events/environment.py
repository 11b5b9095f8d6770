"""An environment as it is sent and stored: a JSON object of strings, though its variables may be any bytes.

A variable that is not UTF-8 goes under another name, in base64. A worker of 0.1 hands it to the job in that form.
"""

import binascii
from collections.abc import Mapping

from jobtrail.events.errors import Invalid

_PACKED = "JOBTRAIL_BYTES_"
"""Followed by the variable's name in hexadecimal."""


def packed(variables: Mapping[str, str]) -> dict[str, str]:
    """From variables whose stray bytes are surrogates, as in `os.environ`. Raises Invalid."""
    return dict(
        (name, value) if _is_utf8(name + value) and not name.startswith(_PACKED) else _pack(name, value)
        for name, value in variables.items()
    )


def unpacked(variables: Mapping[str, str]) -> dict[str, str]:
    """Undoes `packed`. Raises ValueError for what that cannot have made."""
    return dict(
        _unpack(name, value) if name.startswith(_PACKED) else (name, value) for name, value in variables.items()
    )


def as_text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def _pack(name: str, value: str) -> tuple[str, str]:
    if "=" in name or "\0" in name + value or not name:  # once packed, it would pass for sound
        raise Invalid(f"the environment variable {name[:80]!r} has an empty name, = in its name, or a NUL")
    raw_name, raw_value = (text.encode(errors="surrogateescape") for text in (name, value))
    return _PACKED + raw_name.hex(), binascii.b2a_base64(raw_value, newline=False).decode()


def _unpack(name: str, value: str) -> tuple[str, str]:
    return as_text(bytes.fromhex(name.removeprefix(_PACKED))), as_text(binascii.a2b_base64(value, strict_mode=True))


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
