"""What the controller itself wants recorded. Only a round may write, so such work waits for the next."""

from collections.abc import Awaitable, Callable

from jobtrail.services.core.state_machine import Journal

Errand = Callable[[Journal], None]
InARound = Callable[[Errand], Awaitable[None]]
"""Has a round do the errand, and returns once that round is stored."""
