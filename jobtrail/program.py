"""The `jobtrail` command, put together from the subcommands of `cli`, `compat` and `web`.

Scripts call it in loops, so a call imports only the module of its own subcommand.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from jobtrail.events.errors import Error, Invalid
from jobtrail.terminal.exit_codes import BAD_USAGE, FAILED, INTERRUPTED, PIPE_CLOSED, exit_code
from jobtrail.terminal.output import note

if TYPE_CHECKING:
    from jobtrail.client.link import Link
    from jobtrail.events.commands import Submit

# By section of the help: each command, and the module in which it is an attribute.
_SECTIONS = {
    "Run jobs": {
        "submit": "cli.submit",
        **dict.fromkeys(("run", "exec"), "cli.interactive"),
        "wait": "cli.wait",
        "logs": "cli.logs",
        "fetch": "cli.fetch",
    },
    "Look at jobs": {
        "queue": "cli.jobs",
        "show": "cli.jobs",
        "why": "cli.jobs",
        "history": "cli.history",
        "priority": "cli.priority",
    },
    "Change jobs": dict.fromkeys(("hold", "release", "remove", "edit", "requeue", "resubmit"), "cli.change"),
    "Run a pool": {
        **dict.fromkeys(("up", "down"), "cli.pool"),
        "status": "cli.status",
        "serve": "cli.pool",
        "worker": "cli.worker",
        "pilots": "cli.pilots",
        "notifier": "cli.notifier",
        "node": "cli.nodes",
        "clock": "cli.clock",
        "rebuild": "cli.rebuild",
        "deploy": "cli.deploy",
        "config": "cli.config",
        "usage": "cli.usage",
        "reservation": "cli.reservations",
        "simulate": "cli.simulate",
        "user": "cli.users",
        "token": "cli.tokens",
        "web": "web.command",
        "verify": "cli.verify",
        **dict.fromkeys(("backup", "restore"), "cli.backup"),
        **dict.fromkeys(("archive", "redact"), "cli.archive"),
    },
    "Integrate": {"shims": "compat.shims", "schema": "cli.describe", "completion": "cli.describe"},
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}
_ONLY_ON_LINUX = ("up", "down", "serve", "notifier", "deploy", "verify", "backup", "restore", "shims", "pilots")


class _Jobtrail(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"jobtrail.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = get_close_matches(args[0], _MODULES, 1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {near[0]!r}?" if near else ""))
        if sys.platform == "win32" and args[0] in _ONLY_ON_LINUX and not ctx.resilient_parsing:
            raise Invalid(f"`jobtrail {args[0]}` runs only on Linux; on Windows there are the client and the worker")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, names in _SECTIONS.items():
            here = (name for name in names if sys.platform != "win32" or name not in _ONLY_ON_LINUX)
            commands = {name.ljust(width): self.get_command(ctx, name) for name in here}
            with formatter.section(title):
                formatter.write_dl([(name, it.get_short_help_str(80)) for name, it in commands.items() if it])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except click.UsageError as error:
            if isinstance(error, click.exceptions.NoArgsIsHelpError):
                raise
            message = error.format_message()
            stop = "" if message.rstrip(")").endswith((".", "?")) else "."
            note(f"{message}{stop} See `{(error.ctx or ctx).command_path} --help`.")
            sys.exit(BAD_USAGE)
        except Error as error:
            note(str(error), multiline=not isinstance(error, Invalid))
            sys.exit(exit_code(error))
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except OSError as error:
            # Python flushes stdout once more as it exits, and would report the same failure again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            if isinstance(error, BrokenPipeError):
                sys.exit(PIPE_CLOSED)
            note(str(error))
            sys.exit(FAILED)


async def _after_submit(link: "Link", command: "Submit", submission: int) -> None:
    """An HTCondor file gets its `log` and `leave_in_queue` from `jobtrail submit` as it does from `condor_submit`."""
    if command.spec.dialect == "htcondor" and sys.platform == "win32":
        if {"UserLog", "LeaveJobInQueue"} & command.spec.attributes.keys():
            note("on Windows, `log` and `leave_in_queue` have no effect; `jobtrail history` has the jobs' events")
    elif command.spec.dialect == "htcondor":
        from jobtrail.compat.htcondor import userlog  # late, as start-up time counts

        if any(map(userlog.needs_following, (command.spec, *(part.spec for part in command.parts)))):
            await userlog.begin(link, submission)


@click.group("jobtrail", cls=_Jobtrail, context_settings={"help_option_names": ["-h", "--help"], "obj": _after_submit})
@click.version_option(package_name="jobtrail", message="%(prog)s %(version)s")
def main() -> None:
    """A batch scheduler that can tell you what happened to every job.

    \b
    jobtrail up --detach
    jobtrail submit --wait -- echo hello
    jobtrail history last
    """
