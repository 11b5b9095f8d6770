"""Reads a folder that others are writing, whose files may go between being listed and being read."""

import os
from contextlib import suppress
from pathlib import Path


def contents(folder):
    """The path and the bytes of each file in it, at any depth."""
    for parent, _, names in os.walk(folder):  # which skips a folder that has gone
        for path in filter(Path.is_file, (Path(parent, name) for name in names)):
            with suppress(FileNotFoundError):
                yield path, path.read_bytes()


def files_holding(folder, text):
    return [path for path, content in contents(folder) if text.encode() in content]
