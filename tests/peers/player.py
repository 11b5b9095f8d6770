"""Plays command lines in one shell, and keeps what each printed. It is the same on both sides.

Run as a program in the peers' sandbox, it starts a real scheduler, and plays there the commands that it reads as JSON.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

FIRST_ID = 7001
"""On both sides, so that ids have one width and look like no other number."""

_PATIENCE_S = 60
_PRELUDE = f"""
export TZ=UTC LANG=C.UTF-8
unset LC_ALL COLUMNS
wait_for() {{
    local deadline=$((SECONDS + {_PATIENCE_S}))
    until eval "$1" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || {{ echo "waited in vain for: $1" >&3; exit 1; }}
        sleep 0.02
    done
}}
exec 3>&2
"""
_EMPTY_THE_QUEUE = {
    "slurm": """scancel --user=bench; wait_for '[ -z "$(squeue --noheader)" ]'""",
    "htcondor": """condor_rm -all; wait_for '[ -z "$(condor_q -af ClusterId)" ]'""",
}
_SETTINGS = {
    "slurm": [f"FirstJobId={FIRST_ID}", "MinJobAge=600"],
    "htcondor": [f"SCHEDD_CLUSTER_INITIAL_VALUE = {FIRST_ID}", "SCHEDD_INTERVAL = 2"],
}


def play(peer, commands, env):
    """Gives the folder in which they ran, each one's exit code, stdout and stderr, and the variables that hold ids."""
    with tempfile.TemporaryDirectory() as scratch:
        kept, folder = Path(scratch).resolve(), Path(scratch).resolve() / "work"
        folder.mkdir()
        lines = [_PRELUDE]
        for number, command in enumerate(commands):
            stem = shlex.quote(str(kept / str(number)))
            lines.append(f"eval {shlex.quote(command)} >{stem}.out 2>{stem}.err; echo $?")
        lines.append(f"{{ {_EMPTY_THE_QUEUE[peer]}; }} >/dev/null 2>&1")
        lines.append('for name in $(compgen -v); do [[ ${!name} =~ ^7[0-9]{3}$ ]] && echo "$name=${!name}"; done; true')
        (kept / "script").write_text("\n".join(lines))
        argv = ["bash", kept / "script"]
        printed = subprocess.check_output(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, text=True).split()
        answers = [
            (int(code), _text(kept / f"{number}.out"), _text(kept / f"{number}.err"))
            for number, code in enumerate(printed[: len(commands)])
        ]
        variables = dict(pair.split("=") for pair in printed[len(commands) :])
        return str(folder), answers, {name: value for name, value in variables.items() if len(name) <= 3}


def _text(path):
    return path.read_bytes().decode(errors="backslashreplace")


def _serve():
    from peer_htcondor import HTCondor
    from peer_slurm import Slurm

    name, commands = json.load(sys.stdin)
    peer = {"slurm": Slurm, "htcondor": HTCondor}[name](Path(tempfile.mkdtemp()), _SETTINGS[name])
    try:
        peer.start()
        print(json.dumps([peer.version(), play(name, commands, peer.env)]))
    finally:
        peer.stop()


if __name__ == "__main__":
    _serve()
