"""`python -m jobtrail.compat COMMAND ARGUMENT...`, which is how the shims of 0.1 call."""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from jobtrail._startup import fill_closed_streams, spare_the_collector, undo_locale_coercion
from jobtrail.compat import run
from jobtrail.events.errors import Error


def main() -> None:
    spare_the_collector()
    fill_closed_streams()
    command, *arguments = sys.argv[1:]
    try:
        sys.exit(run(command, arguments))
    except BrokenPipeError:
        sys.stderr.close()  # or Python reports it once more as it flushes stdout
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except UnicodeEncodeError as error:
        from jobtrail.client.link import not_utf8

        _fail(command, not_utf8(error))
    except (Error, OSError) as error:
        _fail(command, error)


def _fail(command: str, error: Exception) -> NoReturn:
    from jobtrail.compat.output import complain

    try:
        sys.stdout.flush()
    except OSError:  # Python would report it once more as it exits, and change the exit code
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with suppress(OSError):
        complain(f"{command}: error: {error}")
    if command in ("sbatch", "srun", "salloc"):
        from jobtrail.compat.slurm.failures import exit_code

        sys.exit(exit_code(error))
    sys.exit(1)


if __name__ == "__main__":
    undo_locale_coercion()
    main()
