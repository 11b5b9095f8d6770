"""`jobtrail-rsh NODE WORD...`, which an MPI's launcher calls in place of ssh: a step of one task, run by `sh`."""

import os
import re
import socket
import sys
from collections.abc import Sequence

from jobtrail import layout
from jobtrail._startup import fill_closed_streams, undo_locale_coercion
from jobtrail.events.errors import Error, Invalid
from jobtrail.steps import running, surroundings
from jobtrail.streams.messages import Exit, Hello, Launch

_USAGE = "usage: jobtrail-rsh [-n] NODE COMMAND..."
_FAILED = 255  # as ssh has it
_IGNORED, _IGNORED_WITH_VALUE = ("-x", "-q", "-T"), ("-o", "-l")
_PRTE_BY_RSH = re.compile(r'(\bprted\b.* --prtemca ess )"?env"?(?= )')


def main(arguments: list[str]) -> int:
    words, reads = list(arguments), True
    named: list[str] = []
    while words and (not named or words[0].startswith("-")):
        word = words.pop(0)
        if word == "-n":
            reads = False
        elif word in _IGNORED_WITH_VALUE:
            del words[:1]
        elif not word.startswith("-"):
            named.append(word)
        elif word not in _IGNORED:
            raise Invalid(f"{word[:80]} is not an option; {_USAGE}")
    if not words:
        raise Invalid(_USAGE)
    if "JOBTRAIL_JOB_ID" not in os.environ:
        raise Error("it works only inside a job")
    node = _node_of(named[0], [place.node for place in layout.places(os.environ)])

    def report(_: int, ending: Exit) -> None:
        if ending.errno:
            print(f"jobtrail-rsh: {node}: {ending.error}", file=sys.stderr)

    task = running.Task(node, (0 if reads else os.devnull, 1, 2))
    [ending, *_] = running.run(running.Step([task], lambda _, hello: _launch(node, " ".join(words), hello), report))
    return _FAILED if ending.errno else ending.shell_code


def _node_of(name: str, nodes: Sequence[str]) -> str:
    """Launchers may drop a name's domain, and users may call their own node by its host's name."""
    if name in nodes:
        return name
    if len(alike := [node for node in nodes if node.partition(".")[0] == name]) == 1:
        return alike[0]
    if name in ("localhost", socket.gethostname()):
        return os.environ["JOBTRAIL_NODE"]
    raise Error(f"{name[:80]!r} is not a node of this job, which has {os.environ.get('JOBTRAIL_NODES', '')[:200]}")


def _launch(node: str, line: str, hello: Hello) -> Launch:
    environment = surroundings.moved_to(hello, os.environ)
    if hello.host.partition(".")[0] != node.partition(".")[0] and _PRTE_BY_RSH.search(line):
        # Open MPI 5 hangs if two daemons have one host's name, and only under Slurm does it take a node's instead.
        line = _PRTE_BY_RSH.sub(r"\1slurm", line)
        environment |= {"SLURM_JOBID": "0", "SLURM_NODEID": "0", "SLURMD_NODENAME": node}
    return surroundings.launch_of(hello, ("/bin/sh", "-c", line), environment)._replace(is_daemon=True)


if __name__ == "__main__":
    undo_locale_coercion()
    fill_closed_streams()
    try:
        sys.exit(main(sys.argv[1:]))
    except (Error, OSError) as error:
        print(f"jobtrail-rsh: {error}", file=sys.stderr)
        sys.exit(_FAILED)
