"""Scripts of situations, which are played on the real Slurm or HTCondor and here, and what counts as the same answer.

A script is `situations/slurm-SUBJECT.sh` or `situations/htcondor-SUBJECT.sh`. The peer's answers are beside it, in
`.json`. Each line is a command of one bash, which starts in an empty folder. A here-document that ends at `EOF` belongs
to its line.

    A=$(sbatch --parsable --hold --wrap true)     A name of up to three letters keeps an id, which is then shown as <A>
    wait_for 'squeue -h -j $A -t R | grep .'      Repeats a command until it succeeds
    squeue -j $A                                  Its exit code, stdout and stderr must be the peer's
    sprio -j $A  # differs in stdout: REASON      These must differ, and the rest agree. Also `stderr and code`
    sdiag  # differs: REASON                      Something must differ

Both sides have the admin `bench`, the node `localhost` with 8 CPUs, and ids from 7001. For Slurm the node has 1 GiB,
and is in the partitions `main` and `parked`, of which the peer's is down. The peer keeps no accounts, so it has no
`sacct`. Our scripts share a pool, whose queue is emptied after each: ask about ended jobs by id. Ids, the folder, this
host, dates and the seconds of a duration are hidden. Use `sed` or `grep` for whatever else varies.

    make test-peers                                   Plays every script on both sides
    RECORD=1 make test-peers TESTS='-k slurm-queue'   Renews one's answers
    pytest tests/integration/test_situations.py       Compares us with the recorded answers, as `make test` does
"""

import difflib
import json
import re
import socket
from pathlib import Path
from typing import NamedTuple

from tests.peers import player, sandboxed

FOLDER = Path(__file__).with_name("situations")
NAMES = sorted(path.stem for peer in ("slurm", "htcondor") for path in FOLDER.glob(f"{peer}-*.sh"))

_PARTS = ("code", "stdout", "stderr")
_COMMAND = re.compile(r"^(?![ \t]*(?:#|$))(?:.*<<'?EOF\b.*\n(?:.*\n)*?EOF$|.+)", re.MULTILINE)
_MARK = re.compile(r" +# differs(?: in ([a-z, ]+))?: \S.*")
_DATES = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?"  # ISO
    r"|[ \d]?\d/\d\d? +(@ )?\d\d:\d\d(:\d\d)?|\d\d/\d\d/\d\d (@ )?\d\d:\d\d:\d\d"  # HTCondor's
    r"|\b[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d( \d{4})?"  # ctime
    r"|\b(1[7-9]|2[01])\d{8}\b"  # since 1970
)
_SECONDS = re.compile(r"(?<![\d:-])(0:|00:00:)[0-5]\d(?![\d:])")


class Line(NamedTuple):
    command: str
    differs: tuple[str, ...] | None
    """The parts of the answer that are meant to differ. Empty if any may, and None if none."""


class Script:
    def __init__(self, name):
        self.name, self.peer, self._record = name, name.partition("-")[0], FOLDER / f"{name}.json"
        self._lines = [_line(text) for text in _COMMAND.findall((FOLDER / f"{name}.sh").read_text())]
        self.commands = [line.command for line in self._lines]

    def recorded(self):
        answers = json.loads(self._record.read_text())["answers"]
        assert [answer["command"] for answer in answers] == self.commands, f"{self.name} has changed: record it anew"
        return answers

    def record(self, version, answers):
        self._record.write_text(json.dumps({self.peer: version, "answers": answers}, indent=1) + "\n")

    def play_on_peer(self):
        """Gives its version, and the answers."""
        version, played = sandboxed.ask(player.__file__, [self.peer, self.commands])
        return version, self._answers(*played)

    def play_here(self, env):
        return self._answers(*player.play(self.peer, self.commands, env))

    def _answers(self, folder, results, ids):
        """What is empty or 0 is left out."""
        answers = []
        for command, (code, *streams) in zip(self.commands, results, strict=True):
            parts = code, *(_hidden(text, folder, ids).split("\n") if text else None for text in streams)
            answers.append({"command": command} | {name: it for name, it in zip(_PARTS, parts, strict=True) if it})
        return answers

    def surprises(self, theirs, ours):
        """A report of each difference that is not marked, and each mark that is untrue. Empty if there is none."""
        report = []
        for line, their, our in zip(self._lines, theirs, ours, strict=True):
            differing = {part for part in _PARTS if their.get(part) != our.get(part)}
            if not (differing if line.differs == () else differing == set(line.differs or ())):
                marked = "" if line.differs is None else f"  (marked, and differs in {sorted(differing)})"
                report += [f"$ {line.command}{marked}", *_difference(their, our), ""]
        return "\n".join(report)


def _line(text):
    if not (mark := _MARK.search(text)):
        return Line(text, None)
    return Line(text.replace(mark[0], ""), tuple(re.findall("|".join(_PARTS), mark[1] or "")))


def _hidden(text, folder, ids):
    names = {value: name for name, value in ids.items()}
    text = re.sub(rf"(?<![\w.-]){re.escape(socket.gethostname())}\b", "localhost", text.replace(folder, "<folder>"))
    text = _SECONDS.sub(r"\1##", _DATES.sub("<date>", text))
    return re.sub(r"(?<!\d)7[0-4]\d\d(?!\d)", lambda found: f"<{names.get(found[0], 'id')}>", text)


def _difference(their, our):
    def lines(answer):
        printed = [f"{stream}| {line}" for stream in _PARTS[1:] for line in answer.get(stream, ())]
        return [f"code {answer.get('code', 0)}", *printed]

    return list(difflib.unified_diff(lines(their), lines(our), "the peer", "here", lineterm=""))
