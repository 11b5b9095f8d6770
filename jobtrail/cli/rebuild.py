"""`jobtrail rebuild`."""

import click

from jobtrail.cli import options
from jobtrail.client import Pool
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.progress import progress_bar


@click.command()
@click.argument("view", required=False, type=click.Choice(["queue", "history"]))
@options.as_json
def rebuild(view: str | None, as_json: bool) -> None:
    """Build the views anew from the log.

    Queries are answered meanwhile. The queue and the history share a file, so naming either rebuilds both.
    """
    with progress_bar() as draw:
        status = with_pool(lambda link: Pool(link).rebuild(progress=lambda done, total: draw(done, total, "commits")))
    commits = status.rebuild.done if status.rebuild else 0
    if as_json:
        output.json_lines([{"views": ["queue", "history"], "commits": commits}])
    else:
        output.say(f"Rebuilt the queue and the history from {plural(commits, 'commit')}.")
