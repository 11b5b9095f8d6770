"""--json and --yaml: the frame around each answer, and the values that recur. The shapes are Slurm's v0.0.42."""

import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from jobtrail.compat.slurm import unix
from jobtrail.compat.slurm.command import VERSION, Arguments
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.profile import find_profile
from jobtrail.jobfiles.slurm.environment import CLUSTER
from jobtrail.rendering.text import inert_json
from jobtrail.terminal.output import say, write_bytes

Document = dict[str, object]

UNSET: Document = {"set": False, "infinite": False, "number": 0}
INFINITE: Document = {"set": False, "infinite": True, "number": 0}
ZERO: Document = {"set": True, "infinite": False, "number": 0}

_PARSER = "data_parser/v0.0.42"
_LIKE_OURS = ("", "latest", "v0.0.40", "v0.0.41", "v0.0.42")
TRES_IDS = {"cpu": 1, "mem": 2, "node": 4, "billing": 5, "gres/gpu": 1001}


def is_asked(typed: Arguments) -> bool:
    return "json" in typed or "yaml" in typed


def check(typed: Arguments) -> None:
    """Refuses another shape. Exits after `--json=list`."""
    if (parser := typed.get("json") or typed.get("yaml") or "") == "list":
        say(_PARSER)
        sys.exit(0)
    if parser.removeprefix("data_parser/").removesuffix("+fast") not in _LIKE_OURS:
        raise Invalid(f"the data parser {parser[:80]!r} is not supported; there is only {_PARSER}")


def dump(typed: Arguments, answer: Document) -> None:
    """Always as JSON, which is YAML too."""
    user = find_profile().user
    meta = {
        "plugin": {"type": "", "name": "", "data_parser": _PARSER, "accounting_storage": "accounting_storage/slurmdbd"},
        "client": {"source": "", "user": user, "group": unix.owner(user).group},
        "command": typed.words,
        "slurm": {
            "version": dict(zip(("major", "minor", "micro"), VERSION.split("."), strict=True)),
            "release": VERSION,
            "cluster": CLUSTER,
        },
    }
    encoded = msgspec.json.encode(answer | {"meta": meta, "errors": [], "warnings": []})
    write_bytes(inert_json(msgspec.json.format(encoded)) + b"\n")


def current(**lists: object) -> Document:
    """An answer of the controller, which says how recent it is."""
    return {**lists, "last_update": moment(now_us())}


def number(value: float | None, otherwise: Document = UNSET) -> Document:
    return otherwise if value is None else ZERO | {"number": value}


def seconds(time_us: int | None) -> int:
    return (time_us or 0) // SECOND_US


def moment(time_us: int | None) -> Document:
    return number(seconds(time_us))


def each(value: object, keys: str) -> Document:
    """The same value under all these keys."""
    return dict.fromkeys(keys.split(), value)


def ending(exit_code: int, signalled: int) -> Document:
    name = ""
    with suppress(ValueError):
        name = signal.Signals(signalled).name.removeprefix("SIG")
    of_exit = "ERROR" if exit_code else "SUCCESS"
    return {
        "status": ["SIGNALED" if signalled else of_exit],
        "return_code": UNSET if signalled else number(exit_code),
        "signal": {"id": number(signalled or None), "name": name},
    }


def tres(amounts: Mapping[str, int | None], **more: object) -> list[Document]:
    """Those that are not None."""
    return [
        {"type": name.partition("/")[0], "name": name.partition("/")[2], "id": TRES_IDS[name], "count": count, **more}
        for name, count in amounts.items()
        if count is not None
    ]
