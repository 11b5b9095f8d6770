"""`jobtrail notifier`. It imports the services late, as `jobtrail --help` imports this module."""

import click

from jobtrail.cli import service_options


@click.command()
def notifier() -> None:
    """Send the pool's mail and webhooks, in the foreground.

    It follows the log of the pool in JOBTRAIL_HOME, or of the projector's profile in JOBTRAIL_PROFILE, and does what
    the policy's [notifications] says. Run one for a pool. `up` starts its own when the policy has that table.
    """
    from jobtrail.services.admin.local import parts
    from jobtrail.services.runtime.home import Home

    with service_options.last_words_logged():
        parts.run_service(Home.current(), "notifier")
