#!/bin/sh
# usage: make-venv.sh PYTHON FOLDER
# Makes a virtual environment that has pip, also from a Debian Python without python3-venv.
set -eu
python=$1 venv=$2

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
    echo "jobtrail needs Python 3.11 or newer; name one with: make PYTHON=/path/to/python3" >&2
    exit 1
}

if "$python" -c 'import ensurepip' 2>/dev/null; then
    exec "$python" -m venv "$venv"
fi

echo "$python comes without pip; fetching Debian's"
unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
"$python" -I "$(dirname "$0")/../services/admin/bus/debian.py" python3-pip-whl "$unpacked" || {
    echo "Install Python's venv module (sudo apt-get install python3-venv), then try again." >&2
    exit 1
}
wheel=$(echo "$unpacked"/usr/share/python-wheels/pip-*.whl)
"$python" -m venv --without-pip "$venv"
"$venv/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
