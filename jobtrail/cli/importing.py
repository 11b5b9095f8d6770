"""`jobtrail config import`."""

import click

from jobtrail.terminal import output

_MOST_COMMENTS = 200  # a dump of a whole configuration would outgrow a policy file


@click.command("import")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path())
def import_config(files: tuple[str, ...]) -> None:
    """Print the policy for a Slurm, HTCondor or Moab configuration.

    Reads a slurm.conf, a `sacctmgr dump` or both; HTCondor's GROUP_* settings; or Moab's SRCFG lines. It needs no pool.
    What is changed or not carried over is listed on stderr, and in comments.

    \b
    jobtrail config import slurm.conf accounts.cfg > policy.toml
    jobtrail config apply policy.toml
    """
    from jobtrail.jobfiles.imports.reading import import_policy  # late, as start-up time counts
    from jobtrail.jobfiles.policy import as_toml, table_of
    from jobtrail.services.core.commands.policy import check

    policy, by_file = import_policy(files, check)
    remarks = [f"{file}: {remark}" for file, of_file in by_file.items() for remark in of_file]
    comments = remarks if len(files) > 1 else by_file[files[0]]
    output.say(*(f"# {comment}" for comment in comments[:_MOST_COMMENTS]))
    if len(remarks) > _MOST_COMMENTS:
        output.say(f"# and {len(remarks) - _MOST_COMMENTS:,} more, which are on stderr")
    if remarks:
        output.say("")
    output.prose(as_toml(table_of(policy)))
    for remark in remarks:
        output.note(remark)
