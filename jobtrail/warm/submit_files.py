"""The submits that stay cold, because they may need the caller's terminal or process group.

Those are an interactive job, an HTCondor file that runs a program, and a DAG, whose nodes' files may. A call cannot be
taken back once it has begun, so this looks for signs beforehand. To see one too many costs only time.
"""

import os
import re
from itertools import takewhile

from jobtrail.events import limits

_RUNS_A_PROGRAM = rb"(?<!\|)\|\s*$|^[ \t]*include\b"
_OF_PBS = re.compile(rb"(?m)^-[A-Za-z]*[IC]|^[ \t]*#.*-[A-Za-z]*I|(?i:interactive)")
_SIGNS = {
    "jobtrail": re.compile(rb"(?im)\.dag$|" + _RUNS_A_PROGRAM),
    "condor_submit": re.compile(rb"(?im)^--?i|" + _RUNS_A_PROGRAM),
    "qsub": _OF_PBS,
    "msub": _OF_PBS,
}
_CONTINUATION = re.compile(rb"\\[ \t]*\r?\n")
_NOT_A_FILE = re.compile(rb"-|/dev/(?!null).*|/proc/.*")
_SWITCHES = (b"-terse", b"-h", b"-V", b"-z", b"-K")  # the usual ones that take no value


def may_need_the_caller(words: list[str]) -> bool:
    command, *arguments = words
    if command not in _SIGNS or (command == "jobtrail" and arguments[0] != "submit"):
        return False
    texts = [os.fsencode(word) for word in (takewhile("--".__ne__, arguments) if command == "jobtrail" else arguments)]
    if command != "jobtrail" and not _ends_in_its_file(texts):
        return True  # it may come from a pipe, which can be read only once
    for path in [text for text in texts if os.path.isfile(text)]:
        with open(path, "rb") as file:
            texts.append(_CONTINUATION.sub(b" ", file.read(limits.SCRIPT_BYTES)))
    return any(map(_SIGNS[command].search, texts))


def _ends_in_its_file(arguments: list[bytes]) -> bool:
    *_, before, last = b"", b"", *arguments
    is_a_value = before.startswith(b"-") and before not in _SWITCHES
    return os.path.isfile(last) and not is_a_value and not any(map(_NOT_A_FILE.fullmatch, arguments))
