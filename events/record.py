"""The bases of the contract's records."""

from msgspec import Struct


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Base of what travels as a JSON object. An unknown field is an error, so nothing is ignored silently."""


class Tolerant(Record, frozen=True, forbid_unknown_fields=False):
    """Base of replies, and of all that workers and the controller say. They ignore a field that they do not know."""
