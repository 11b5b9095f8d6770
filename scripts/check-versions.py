"""Fails unless this is the Python, and has the SQLite, that a run of the tests is meant for.

python check-versions.py PYTHON_VERSION [SQLITE_VERSION]
"""

import platform
import sqlite3
import sys

found = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
print(", ".join(f"{name} {version}" for name, version in found.items()))
for (name, version), wanted in zip(found.items(), sys.argv[1:], strict=False):
    if not f"{version}.".startswith(f"{wanted}."):
        sys.exit(f"this is {name} {version}, not {wanted}")
