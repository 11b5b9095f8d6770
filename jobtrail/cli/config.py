"""`jobtrail config`."""

import click

from jobtrail.cli import options
from jobtrail.cli.importing import import_config
from jobtrail.client import Pool
from jobtrail.events.queries import PolicyAnswer, PolicyQuery
from jobtrail.jobfiles.policy import as_toml, table_of
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool


@click.group()
def config() -> None:
    """Show or change the pool's policy."""


config.add_command(import_config)


@config.command()
@click.argument("file", type=click.Path())
@click.option("--dry-run", is_flag=True, help="Only check it, and show the difference.")
@options.reason
@options.as_json
def apply(file: str, dry_run: bool, reason: str, as_json: bool) -> None:
    """Replace the whole policy with a TOML file's. It takes effect at once."""
    change = with_pool(lambda link: Pool(link).apply_config(file, dry_run=dry_run, reason=reason))
    if as_json:
        output.json_lines([change])
    elif change.differences:
        output.say(*change.differences, "A dry run: nothing was changed." if dry_run else "The policy is in force.")
    else:
        output.say("The pool has this policy already.")
    for note in change.notes:
        output.note(note)


@config.command("show")
@options.at
@options.as_json
def show_config(at: str | None, as_json: bool) -> None:
    """Print the policy in force, as TOML that `apply` reads."""
    answer = with_pool(lambda link: link.ask(PolicyQuery(), PolicyAnswer), at)
    table = table_of(answer.policy, defaults=True)
    if as_json:
        output.json_lines([table])
    else:
        origin = f"Applied by event {answer.position}" if answer.position else "The default policy"
        output.prose(f"# {origin}\n{as_toml({key: value for key, value in table.items() if value != {}})}")
