"""The submit commands and attributes of one job, with their macros expanded."""

import getpass
import math
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from jobtrail.classad.expression import ERROR, UNDEFINED, Expression, Value, literal
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.htcondor import ids, values, vocabulary
from jobtrail.jobfiles.htcondor.macros import Expansion
from jobtrail.jobfiles.model import BadJobFile
from jobtrail.units import parse_size_mib

T = TypeVar("T")

_AT_MATCH = re.compile(r"\$\$\((?:\[(?P<expression>(?:(?!\$\$\().)*?)\]|(?P<name>[\w.]+)(?::[^()]*)?)\)")
_SIZE_WITH_UNIT = re.compile(r"[0-9.]+\s*[kmgtp](i?b)?", re.IGNORECASE)
_KIB_PER_UNIT = {"request_disk": 1, "request_memory": 1024}
_DEFAULTS: dict[str, Value] = {"requestcpus": 1, "requestgpus": 0, "numjobstarts": 0, "jobstatus": 1}
_OF_THE_SLOT = ("cpus", "memory", "disk", "gpus")
_ONLY_TEXT = frozenset({
    "arguments", "shell", "environment", "initialdir", "input", "output", "error", "log", "batch_name",
    "transfer_input_files", "transfer_output_files", "transfer_output_remaps",
})  # fmt: skip
"""The commands whose words can be filled in after the submit."""
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_WORDS = _ONLY_TEXT | {"executable", "description", "accounting_group", "container_image", "docker_image"}
_MUST_BE_UTF8 = (_WORDS | {"requirements", "rank"}) - {"environment"}
_TAKE_ANY_TEXT = (_WORDS | {"notify_user", "getenv"}) - {"shell"}
"""The commands in whose value a comment may go unnoticed."""
_QUOTED_OR_COMMENT = re.compile(r'"[^"]*"|(?<=\s)(#.*)')


def _comment_in(text: str) -> str | None:
    """What looks like one. As in HTCondor, it is a part of the value."""
    return next(filter(None, _QUOTED_OR_COMMENT.findall(text)), None)


def is_size(text: str) -> bool:
    """Whether the text is a number, with or without a unit."""
    return text.isdecimal() or _SIZE_WITH_UNIT.fullmatch(text) is not None


def commands_among(keys: Iterable[str]) -> dict[str, str]:
    """From each command and `my.attribute` to the macro that gives it. An attribute beats the command of its name."""
    found: dict[str, str] = {}
    forced: dict[str, str] = {}
    for key in keys:
        if key.startswith("my."):
            attribute = key.removeprefix("my.")
            forced[vocabulary.AS_EXPRESSIONS.get(attribute) or vocabulary.AS_STRINGS.get(attribute) or key] = key
        elif (command := vocabulary.SPELLINGS.get(key)) and (command == key or command not in found):
            found[command] = key
        elif key.startswith("request_") and key not in ("request_cpu", "request_gpu"):
            found[key] = key
    return found | forced


class Settings:
    """One job's commands, read on demand. It is also the job's ClassAd, as far as that is known before the submit."""

    def __init__(self, expansion: Expansion, commands: dict[str, str]) -> None:
        self.expansion, self.commands = expansion, commands
        self._being_read: set[str] = set()

    def read(self, command: str, convert: Callable[[str], T]) -> T | None:
        """A command's value, converted. None if it is absent or empty. An error names the command and its line."""
        if not (key := self.commands.get(command)):
            return None
        definition = self.expansion.macros.table[key]
        if not (text := (self.expansion.value(key) or "").strip()):
            return None
        if self.expansion.macros.of_node and command not in _ONLY_TEXT:  # in a DAG, ProcId is not $(Process)
            text = self.expansion.numbered(ids.without_blanks(text))
        try:
            with definition.place.blamed(definition.name):
                if _NOT_UTF8.search(text) and (command in _MUST_BE_UTF8 or key.startswith("my.")):
                    raise Invalid(f"{text[:200]!r} is not valid UTF-8, as arguments, names and paths must be")
                if key.startswith("my.") and key.removeprefix("my.") in vocabulary.AS_STRINGS and text != '""':
                    text = values.unquoted(text)
                if "$$(" in text and not key.startswith("my."):
                    text = _AT_MATCH.sub(self._at_match, text)
                if "#" in text and command in _TAKE_ANY_TEXT and (comment := _comment_in(text)):
                    self.note(command, f"has {comment[:80]!r} in its value; {values.COMMENT_HINT}")
                return convert(text)
        except BadJobFile as error:
            raise self._explained(error, key, text) from None

    def _explained(self, error: BadJobFile, key: str, text: str) -> BadJobFile:
        """With the likely cause: a comment, or an item of a list, which is then the place to look at."""
        macros = self.expansion.macros
        if _comment_in(text) and values.COMMENT_HINT not in str(error):
            error.args = (f"{error}; {values.COMMENT_HINT}",)
        item = macros.item_behind(key)
        return item.error(f"this item does not suit {error}") if item else error

    def text(self, command: str) -> str | None:
        return self.read(command, str)

    def word(self, command: str, *choices: str) -> str | None:
        def chosen(text: str) -> str:
            if (word := values.unquoted(text).lower()) not in choices:
                raise Invalid(f"{text[:80]!r} is not one of {', '.join(choices)}")
            return word

        return self.read(command, chosen)

    def truth(self, command: str) -> bool | None:
        return self.read(command, lambda text: values.truth(self.expansion.known(text)))

    def integer(self, command: str, least: int, most: int) -> int | None:
        """A command's number, rounded up. A size is in the command's own unit, unless it names another."""

        def amount(text: str) -> int | None:
            if text.lower() == "undefined":
                return None
            text = self.expansion.known(text)
            if command in _KIB_PER_UNIT and _SIZE_WITH_UNIT.fullmatch(text):
                number = parse_size_mib(text) * 1024 // _KIB_PER_UNIT[command]
            else:
                number = math.ceil(values.number(text, self))
            if not least <= number <= most:
                raise Invalid(f"{number:,} is not between {least:,} and {most:,}")
            return number

        return self.read(command, amount)

    def expression(self, text: str) -> str:
        source = ids.as_expression(text)
        return values.parsed(self.expansion.known(source)).source

    def template(self, text: str) -> str:
        of_node = self.expansion.macros.of_node
        as_template = of_node.as_template if of_node else ids.as_template
        template = as_template(text)
        if template is None:
            template = as_template(self.expansion.numbered(ids.without_blanks(text)))
        if template is None:
            raise Invalid(
                f"{text[:80]!r} has braces or a $ where they would be taken for one of jobtrail's placeholders"
            )
        return template

    def name(self, command: str) -> str:
        return self.expansion.macros.table[self.commands[command]].name[:200]

    def note(self, command: str, text: str) -> None:
        macros = self.expansion.macros
        macros.notes.add(macros.table[self.commands[command]].place, f"{self.name(command)} {text}")

    def error(self, command: str, text: str) -> BadJobFile:
        definition = self.expansion.macros.table[key := self.commands[command]]
        return self._explained(definition.place.error(f"{self.name(command)} {text}"), key, definition.text)

    def get(self, name: str, /) -> Value | Expression | None:
        if name in self._being_read:
            return UNDEFINED
        self._being_read.add(name)
        value = self._attribute(name)
        self._being_read.remove(name)
        return _DEFAULTS.get(name) if value is None else value

    def _attribute(self, name: str) -> Value | Expression | None:
        if name in ("clusterid", "procid"):
            return int(self.expansion.known(ids.CLUSTER if name == "clusterid" else ids.PROCESS))
        if name == "owner":
            return getpass.getuser()
        if name.startswith("request") and (command := f"request_{name.removeprefix('request')}") in self.commands:
            return self.integer(command, 0, 2**62)
        return self.read(f"my.{name}", lambda text: values.parsed(self.expression(text)))

    def _at_match(self, match: re.Match[str]) -> str:
        """The value of a `$$(…)`. HTCondor fills it in from the slot, of which we know what the job asks for."""
        source = self.expansion.numbered(ids.without_blanks(match["expression"] or match["name"] or ""))
        source = ids.as_expression(source)
        slot = {name: self.get(f"request{name}") or UNDEFINED for name in _OF_THE_SLOT if name in source.lower()}
        value = values.evaluated(source, self, slot)
        if value is UNDEFINED or value is ERROR:
            raise Invalid(f"{match[0][:80]} is not supported, as values cannot be filled in from the node")
        return value if isinstance(value, str) else literal(value)
