"""HTCondor's submit files."""

from collections.abc import Sequence

from jobtrail.jobfiles.htcondor.cluster import Cluster
from jobtrail.jobfiles.htcondor.job import Job
from jobtrail.jobfiles.htcondor.lines import Lines
from jobtrail.jobfiles.htcondor.macros import Definition, Macros
from jobtrail.jobfiles.htcondor.places import COMMAND_LINE, Place
from jobtrail.jobfiles.htcondor.statements import Interpreter, Queue, queue_statement
from jobtrail.jobfiles.model import JobFile

__all__ = ["read", "read_for_node"]


def read(
    text: str,
    source: str,
    arguments: Sequence[str] = (),
    *,
    before: Sequence[str] = (),
    appended: Sequence[str] = (),
    queue: str | None = None,
    notes_unused: bool = True,
) -> JobFile:
    """The submission that a submit file describes. Paths are relative to the current folder. Raises BadJobFile.

    The lines in `arguments` and `before` are read ahead of the file's, and those in `appended` ahead of each queue
    statement. `queue` is what would follow that word, for a file that has no such statement.
    """
    whole = Place(source)
    macros = Macros(source)
    interpreter, cluster = Interpreter(macros), Cluster(macros, notes_unused=notes_unused)

    def define(lines: Sequence[str]) -> None:
        for line in lines:
            for _ in interpreter.run(Lines(line, COMMAND_LINE.source, numbered=False)):
                raise COMMAND_LINE.error(f"{line[:80]!r} is not `name = value`; a queue statement goes in -queue")

    def add(statement: Queue) -> None:
        define(appended)
        cluster.add(statement)

    define((*before, *arguments))
    has_queue = False
    for statement in interpreter.run(Lines(text, source)):
        if queue is not None:
            raise statement.place.error("the file has a queue statement, so -queue cannot be given too")
        has_queue = True
        add(statement)
    if queue is not None:
        first, _, rest = queue.strip().partition("\n")
        with COMMAND_LINE.blamed("queue"):
            add(queue_statement(COMMAND_LINE, first, Lines(rest, COMMAND_LINE.source)))
    elif not has_queue:
        macros.notes.add(whole, "there is no queue statement, so it makes one job")
        add(Queue(whole, ""))
    return cluster.job_file(whole)


def read_for_node(lines: Lines, source: str, macros: Macros, appended: Sequence[Definition]) -> list[tuple[Job, int]]:
    """The jobs of a DAG's node, as `Cluster.finished` gives them. Raises BadJobFile and BlanksNeeded.

    With no queue statement there is one, as is usual for a description inside a DAG file.
    """
    whole, cluster = Place(source), Cluster(macros)

    def add(statement: Queue) -> None:
        for definition in appended:
            with definition.place.blamed(definition.name):
                macros.define(*definition)
        cluster.add(statement)

    has_queue = False
    for statement in Interpreter(macros).run(lines):
        has_queue = True
        add(statement)
    if not has_queue:
        add(Queue(whole, ""))
    return cluster.finished(whole)
