"""`jobtrail config import`."""

import click

from jobtrail.terminal import output

_MOST_COMMENTS = 200  # a dump of a whole configuration would outgrow a policy file


@click.command("import")
@click.argument("file", type=click.Path())
def import_config(file: str) -> None:
    """Print the policy for an HTCondor or Moab configuration.

    Reads HTCondor's GROUP_* settings or Moab's SRCFG lines, and needs no pool. What is changed or not carried over is
    listed on stderr, and in comments.

    \b
    jobtrail config import moab.cfg > policy.toml
    jobtrail config apply policy.toml
    """
    from jobtrail.jobfiles.imports.reading import import_policy  # late, as start-up time counts
    from jobtrail.jobfiles.policy import as_toml, table_of
    from jobtrail.services.core.commands.policy import check

    policy, remarks = import_policy(file, check)
    output.say(*(f"# {remark}" for remark in remarks[:_MOST_COMMENTS]))
    if len(remarks) > _MOST_COMMENTS:
        output.say(f"# and {len(remarks) - _MOST_COMMENTS:,} more, which are on stderr")
    output.prose("\n" * bool(remarks) + as_toml(table_of(policy)))
    for remark in remarks:
        output.note(f"{file}: {remark}")
