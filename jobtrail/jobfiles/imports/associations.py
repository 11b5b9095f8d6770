"""The file that `sacctmgr dump` writes: a cluster, its QOSs, and its tree of accounts and users."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from jobtrail.events.ids import check_name
from jobtrail.jobfiles.imports.report import Report
from jobtrail.jobfiles.imports.settings import Setting, listed
from jobtrail.jobfiles.model import BadJobFile

ROOT = "root"
LINE = re.compile(r"^[^\S\n]*(cluster|parent|account|user|qos)[^\S\n]+-[^\S\n]+(.+)", re.IGNORECASE | re.MULTILINE)

_PIECE = re.compile(r"""(?:'[^']*'|"[^"]*"|[^:])+""")
_BEFORE_COMMENT = re.compile(r"""(?:'[^']*'|"[^"]*"|[^#])*""")
_PAIR = re.compile(r"\s*([A-Za-z]+)\s*([+-]?)=(.*)")
_OF_THE_TRES = re.compile(r"(?i)(gres|license)/[\w.-]+$")
_DEEPEST = 100


@dataclass
class Entry:
    """A line: the cluster, a QOS, an account, or a user in an account."""

    name: str
    line: int
    settings: list[Setting]
    parent: "Entry | None" = None
    accounts: list["Entry"] = field(default_factory=list)
    users: list["Entry"] = field(default_factory=list)

    def own(self, key: str) -> Setting | None:
        return next((each for each in reversed(self.settings) if each.key.lower() == key.lower()), None)

    def inherited(self, key: str) -> Setting | None:
        """Its own, or else that of the nearest entry above it."""
        return self.own(key) or (self.parent.inherited(key) if self.parent else None)

    def qos_names(self) -> set[str]:
        """Those that it may use. A list with signs changes its parent's."""
        above = self.parent.qos_names() if self.parent else {"normal"}
        words = listed(setting.text.lower()) if (setting := self.own("QOS")) else []
        plain = {word for word in words if word[0] not in "+-"}
        added, removed = ({word[1:] for word in words if word[0] == sign} for sign in "+-")
        return ((plain or above) | added) - removed

    def walk(self) -> Iterator["Entry"]:
        """It, and the accounts below it. Parents come first."""
        yield self
        for account in self.accounts:
            yield from account.walk()


def read(text: str, source: str, report: Report) -> tuple[Entry, list[Entry]]:
    """The cluster, which is the root of the accounts; and the QOSs."""
    root, qos_entries = Entry(ROOT, 0, []), list[Entry]()
    accounts, depths, parent = {ROOT: root}, {ROOT: 0}, root
    for number, raw in enumerate(text.split("\n"), 1):
        if not (line := _BEFORE_COMMENT.findall(raw)[0].strip()):
            continue
        if not (match := LINE.fullmatch(line)):
            report.left_out(number, "this line", "it does not begin like `Account - ` or `User - `")
            continue
        kind = match[1].lower()
        entry = _entry(match[1], match[2], number, report)
        entry.name = entry.name if kind == "user" else entry.name.lower()
        if kind == "cluster":
            if root.line:
                raise BadJobFile(source, number, "it has a second cluster; import each alone")
            root.line, root.settings = number, entry.settings
        elif kind == "qos":
            qos_entries.append(entry)
        elif kind == "parent":
            if entry.name not in accounts:
                raise BadJobFile(source, number, f"the parent {entry.name[:80]} is no account of an earlier line")
            parent = accounts[entry.name]
        elif kind == "user":
            with report.leaving_out(number, f"User {entry.name}"):
                entry.name, entry.parent = check_name("user", entry.name), parent
                parent.users.append(entry)
        elif entry.name in accounts or depths[parent.name] >= _DEEPEST:
            report.left_out(number, f"Account {entry.name}", "it is defined twice, or lies too deep")
        else:
            entry.parent, accounts[entry.name], depths[entry.name] = parent, entry, depths[parent.name] + 1
            parent.accounts.append(entry)
    return root, qos_entries


def _entry(kind: str, text: str, line: int, report: Report) -> Entry:
    name, *pieces = _PIECE.findall(text) or [""]
    entry = Entry(_unquoted(name), line, [])
    owner = f"{kind} {entry.name[:80]}"
    for piece in pieces:
        last = entry.settings[-1] if entry.settings else None
        # A time, and a GPU's model, have colons of their own.
        if last and (piece.strip()[:1].isdigit() or _OF_THE_TRES.search(last.text)):
            entry.settings[-1] = last._replace(text=f"{last.text}:{piece.strip()}")
        elif pair := _PAIR.fullmatch(piece):
            key, sign, value = pair[1], pair[2], _unquoted(pair[3])
            entry.settings.append(
                Setting(key, ",".join(sign + it for it in listed(value)) if sign else value, line, owner)
            )
        elif piece.strip():
            report.left_out(line, f"{owner} {piece.strip()[:80]!r}", "it is not KEY=VALUE")
    return entry


def _unquoted(text: str) -> str:
    return text.strip().strip("'\"")
