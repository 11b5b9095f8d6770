"""Reads the small files of /proc and /sys."""

import re
from pathlib import Path

ROOT = Path("/")


def read(file: Path) -> str:
    """A file of the kernel's, or nothing if this driver or cgroup has none, or keeps it from us."""
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def leading_number(text: str | None) -> int | None:
    """81920 in `81920 MiB`, and None in `[N/A]` or `max`."""
    return int(digits[1]) if (digits := re.match(r"\s*([0-9]+)", text or "")) else None
