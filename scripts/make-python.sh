#!/bin/sh
# usage: make-python.sh FOLDER PYTHON_VERSION [SQLITE_VERSION]
# Installs conda-forge's build of a Python in FOLDER, and puts an older SQLite under it if one is named.
set -eu
folder=$(realpath -m "$1") python=$2 sqlite=${3:-}

command -v micromamba >/dev/null || {
    echo "Testing on another Python needs micromamba on the PATH." >&2
    exit 1
}
create() { micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@"; }

rm -rf "$folder"
create "$folder" "python=$python"
[ -n "$sqlite" ] || exit 0

# No Python that we support was built for so old an SQLite, so the solver will not pair them.
create "$folder/old-sqlite" --no-deps "sqlite=$sqlite"
ln -sf ../old-sqlite/lib/libsqlite3.so.0 "$folder/lib/libsqlite3.so.0"

# The module would not load without two functions that SQLite has by default only from 3.36. A Python built for this
# SQLite has no Connection.serialize or deserialize; here they abort.
"$folder/bin/python" -I - <<'END'
from importlib.util import find_spec
from pathlib import Path

module = Path(find_spec("_sqlite3").origin)
code = module.read_bytes()
for name in (b"sqlite3_serialize\0", b"sqlite3_deserialize\0"):
    code = code.replace(name, b"abort".ljust(len(name), b"\0"))
module.unlink()  # it is a hard link into micromamba's cache
module.write_bytes(code)
END
