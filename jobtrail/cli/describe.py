"""The subcommands that describe jobtrail to other programs. They need no pool."""

import click

from jobtrail.terminal import output


@click.command()
def schema() -> None:
    """Print the JSON Schema of what travels on the bus.

    Under $defs are Command, Reply, Query, QueryReply and Event, and every record that they use.
    """
    import msgspec

    from jobtrail.events import catalog, commands, queries

    unions = {
        "Command": commands.Command,
        "Reply": commands.Reply,
        "Query": queries.Query,
        "QueryReply": queries.QueryReply,
        "Event": catalog.Event,
    }
    schemas, records = msgspec.json.schema_components(unions.values())
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "jobtrail",
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in unions],
        "$defs": dict(zip(unions, schemas, strict=True)) | records,
    }
    output.write_bytes(msgspec.json.format(msgspec.json.encode(document)) + b"\n")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that completes jobtrail's commands.

    \b
    bash, in ~/.bashrc:  eval "$(jobtrail completion bash)"
    zsh, in ~/.zshrc:    eval "$(jobtrail completion zsh)"
    fish:                jobtrail completion fish | source
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    completer = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    program = click.get_current_context().find_root().command
    output.prose(completer(program, {}, "jobtrail", "_JOBTRAIL_COMPLETE").source())
