"""Refusals of a policy, which begin with the key as the TOML file has it."""

from collections.abc import Iterator
from contextlib import contextmanager

from jobtrail.events.errors import Invalid


@contextmanager
def under(key: str, joint: str = ": ") -> Iterator[None]:
    """Puts the key before the message of an Invalid that the block raises."""
    try:
        yield
    except Invalid as error:
        raise Invalid(f"{key}{joint}{error}") from None


def between(key: str, value: float | None, least: float, most: float, unit: str = "") -> None:
    if value is not None and not least <= value <= most:
        raise Invalid(f"{key}: it must be between {least:,}{unit} and {most:,}{unit}, not {value:,}{unit}")
