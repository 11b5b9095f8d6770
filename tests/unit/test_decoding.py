"""A long command is decoded in steps, and reads as it would in one piece."""

import json

import msgspec
import pytest

from jobtrail.events.commands import Hold, Part, Submit
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import Sweep
from jobtrail.events.steps import finished
from jobtrail.services.controller.decoding import AT_ONCE_BYTES, command_in_steps
from tests.support.rig import jobs, spec

SWEEP = Submit(spec(), sweep=Sweep(("a", "b"), [(str(number), '"],[\\é') for number in range(90_000)]), key="k")
PARTS = Submit(spec(), parts=tuple(Part(spec(name=f"part {number}"), number) for number in range(15_000)))


@pytest.mark.parametrize("indent", [-1, 1])
@pytest.mark.parametrize(
    ("command", "least_steps"),
    [(SWEEP, 8), (PARTS, 8), (Submit(spec(), script=bytes(AT_ONCE_BYTES)), 1), (Hold(jobs(*range(90_000))), 1)],
    ids=["sweep", "parts", "script", "ids"],
)
def test_it_is_the_same_command(command, least_steps, indent):
    payload = msgspec.json.format(msgspec.json.encode(command), indent=indent)
    assert finished(command_in_steps(payload)) == command
    assert len(list(command_in_steps(payload))) >= least_steps


def test_a_sweep_may_be_null():
    assert finished(command_in_steps(json.dumps(msgspec.to_builtins(PARTS) | {"sweep": None}).encode())) == PARTS


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (b'["89000",', b"[89000,", r"list of rows, counting from index [1-9]\d+: Expected `str`, got `int`"),
        (b'["50000",', b'[["50000"],', "Expected `str`, got `array`"),
        (b'"key"', b'"kay"', "unknown field `kay`"),
        (b'"rows"', b'"raws"', "unknown field `raws`"),
        (b'"key":"k"', b'"parts":7', "list of parts: Expected `array`, got `int`"),
        (b'"submit"', b'"hold"', "unknown field `spec`"),
        (b'"k"}', b'"k"', "truncated"),
    ],
)
def test_what_is_wrong_is_named(right, wrong, message):
    with pytest.raises(Invalid, match=message):
        finished(command_in_steps(msgspec.json.encode(SWEEP).replace(right, wrong)))
