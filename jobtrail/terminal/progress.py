"""The bar that shows how far long work is."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int, str], None]]:
    """Gives a function of done, total and a caption. It draws only if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total, caption: None
        return
    from rich import progress  # late, as start-up time counts
    from rich.console import Console

    columns = progress.BarColumn(24), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), "{task.description}"
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        bar.console.show_cursor()  # Ctrl-C leaves no chance to bring it back
        task = bar.add_task("", total=None)
        yield lambda done, total, caption: bar.update(task, completed=done, total=total, description=caption)
