"""How a subcommand that runs as a service says why it ends."""

import logging

from jobtrail import service_logs
from jobtrail.events.errors import Error, Invalid
from jobtrail.terminal.output import note


def log_last_words(error: Error) -> None:
    """Gives the cause in the form of the service's other lines."""
    if service_logs.is_structured():
        logging.getLogger("jobtrail").critical("%s", error)
    else:
        note(str(error), multiline=not isinstance(error, Invalid))
