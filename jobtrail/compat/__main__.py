"""`python -m jobtrail.compat COMMAND ARGUMENT...`, which is how the shims of 0.1 call."""

import signal
import sys

from jobtrail._startup import spare_the_collector, undo_locale_coercion
from jobtrail.compat import run
from jobtrail.events.errors import Error


def main() -> None:
    spare_the_collector()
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

        sys.exit(f"{command}: error: {safe(str(error))}")


if __name__ == "__main__":
    undo_locale_coercion()
    main()
