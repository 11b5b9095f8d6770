"""Prints what a program can rely on in the installed jobtrail, as facts by name. The release runs this too.

    python surface.py           everything that is public
    python surface.py FILE      the names in that earlier output, wherever they are defined now

A change is compatible if it keeps every fact, and adds none that begins with `needs`.
"""

import contextlib
import importlib.util
import inspect
import json
import pkgutil
import re
import runpy
import sys
import tempfile
import typing
from pathlib import Path

import click
import msgspec

PACKAGES = ("jobtrail", "jobtrail.client", "jobtrail.classad")
RECORD_MODULES = "catalog commands commit errors ids nodes policy profile queries reservations selector spec workers"


def public_names():
    for package in PACKAGES:
        for name in pkgutil.resolve_name(package).__all__:
            yield f"{package}:{name}"
    for client in ("jobtrail:Pool", "jobtrail:SyncPool"):
        yield from (f"{client}.{name}" for name in vars(pkgutil.resolve_name(client)) if not name.startswith("_"))
    for module in (f"jobtrail.events.{name}" for name in RECORD_MODULES.split()):
        source = inspect.getsource(pkgutil.resolve_name(module))
        for name in re.findall(r"^(?:class )?([A-Z][a-z]\w*)(?:\(| = )", source, re.MULTILINE):
            yield f"{module}:{name}"
    yield from (f"jobtrail.events.subjects:{name}" for name in dir(_subjects()) if name.isupper())
    yield "jobtrail.__main__:run"  # the script that pip writes calls it
    yield from _command_names("jobtrail")
    yield from (f"shim {name}" for name in pkgutil.resolve_name("jobtrail.compat:COMMANDS"))


def facts(name):
    if name.startswith("shim "):
        return _shim(name.removeprefix("shim "))
    if ":" not in name:
        return _command(_find_command(name))
    found = pkgutil.resolve_name(name)
    if isinstance(found, str):
        return [f"is {found}"]
    if inspect.isfunction(found):
        return _function(found)
    if inspect.isclass(found):
        return _class(found)
    return [f"may be {getattr(each, '__name__', each)}" for each in typing.get_args(found)]


def _parameter(name, position, default):
    """Without a position it is a keyword only."""
    yield name
    if position is not None:
        yield f"{name} at {position}"
    if default is inspect.Parameter.empty:
        yield f"needs {name}"
    else:
        yield f"{name} = {'unset' if default is msgspec.UNSET else msgspec.json.encode(default).decode()}"


def _function(function):
    yield "async" if inspect.iscoroutinefunction(function) else "sync"
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            for keywords in typing.get_args(each.annotation):
                yield from typing.get_type_hints(keywords)
        elif each.name != "self":
            yield from _parameter(each.name, None if each.kind is each.KEYWORD_ONLY else position, each.default)


def _class(kind):
    if issubclass(kind, BaseException):
        yield from (f"is a {base.__name__}" for base in kind.__mro__[1:-2])
    yield from (name for name, _ in inspect.getmembers(kind, lambda it: isinstance(it, property)) if name[0] != "_")
    if hasattr(kind, "keys"):  # a row of the client, which programs read and never make
        yield from kind.__struct_fields__
    elif issubclass(kind, msgspec.Struct):
        config = kind.__struct_config__
        yield f"is a JSON {'array' if config.array_like else 'object'}"
        if config.tag_field:
            yield f"{config.tag_field} is {config.tag}"
        for field in msgspec.structs.fields(kind):
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            position = kind.__match_args__.index(field.name) if field.name in kind.__match_args__ else None
            yield from _parameter(field.name, position, inspect.Parameter.empty if field.required else default)


def _subjects():
    return pkgutil.resolve_name("jobtrail.events.subjects")


def _find_command(name):
    module = "jobtrail.program" if importlib.util.find_spec("jobtrail.program") else "jobtrail.cli"  # the release's
    command = pkgutil.resolve_name(f"{module}:main")
    for word in name.split()[1:]:
        if (command := command.get_command(click.Context(command), word)) is None:
            raise AttributeError(word)
    return command


def _command_names(name):
    yield name
    if isinstance(command := _find_command(name), click.Group):
        for word in command.list_commands(click.Context(command)):
            yield from _command_names(f"{name} {word}")


def _command(command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        is_argument = each in arguments
        spellings = [f"argument {arguments.index(each)}"] if is_argument else [*each.opts, *each.secondary_opts]
        name = max(spellings, key=len)
        yield from (f"{word} (flag)" if getattr(each, "is_flag", False) else word for word in spellings)
        yield from (f"{name} may be {choice}" for choice in getattr(each.type, "choices", ()))
        if each.multiple or each.nargs == -1:
            yield f"{name} repeats"
        if each.required:
            yield f"needs {name}"
        if type(each.default) in (int, float, str):
            yield f"{name} = {each.default}"


def _shim(name):
    """The options in its help."""
    sys.argv[1:] = [name, "-help" if name.startswith("condor_") else "--help"]
    with tempfile.TemporaryFile("w+") as text:
        with contextlib.redirect_stdout(text), contextlib.suppress(SystemExit):
            runpy.run_module("jobtrail.compat", run_name="__main__")
        text.seek(0)
        return sorted(set(re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", text.read())))


if __name__ == "__main__":
    lines = []
    for name in json.loads(Path(sys.argv[1]).read_bytes()) if sys.argv[1:] else list(public_names()):
        with contextlib.suppress(ImportError, AttributeError, KeyError):  # what is gone is left out
            lines.append(f"{json.dumps(name)}: {json.dumps(list(dict.fromkeys(facts(name))))}")
    print("{", ",\n".join(lines), "}", sep="\n")
