"""`python -m jobtrail.compat COMMAND ARGUMENT...`, which is how the shims of 0.1 call."""

import os
import signal
import sys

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
    except (Error, OSError) as error:
        from jobtrail.rendering.text import safe

        try:
            sys.stdout.flush()
        except OSError:  # Python would report it once more as it exits, and change the exit code
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(f"{command}: error: {safe(str(error))}")


if __name__ == "__main__":
    undo_locale_coercion()
    main()
