import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobtrail.rendering.text import safe
from jobtrail.terminal import output

HOSTILE = "a\x1b[2J\x07\r\n\x7f\x9b\u202e\u2066é"
SPELT_OUT = r"a\x1b[2J\x07\r\n\x7f\x9b\u202e\u2066é"


@pytest.fixture
def screen(monkeypatch):
    return lambda columns: monkeypatch.setattr(output, "terminal_width", lambda: columns)


@given(st.text(st.characters()))
def test_no_control_character_survives(text):
    for character in safe(text):
        assert unicodedata.category(character) not in ("Cc", "Cs")
        assert unicodedata.bidirectional(character) not in ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI", "FSI")


def test_every_way_out_spells_out_control_characters(capsys):
    output.say(HOSTILE)
    output.Table("A", "B").add([(HOSTILE, HOSTILE)])
    output.note(HOSTILE)
    printed = capsys.readouterr()
    assert printed.out.count(SPELT_OUT) == 3
    assert printed.err == f"jobtrail: {SPELT_OUT}\n"


@pytest.mark.parametrize("text", [HOSTILE, "only\x7f"])
def test_json_is_safe_to_print_and_loses_nothing(capsys, text):
    output.json_lines([{"name": text}])
    line = capsys.readouterr().out.removesuffix("\n")
    assert line.isprintable()
    assert json.loads(line) == {"name": text}


def test_columns_line_up_by_what_they_fill(capsys):
    output.Table("NAME", "N", "REASON").add([("日本語", "1", ""), ("x", "22", "why not")])
    assert capsys.readouterr().out.splitlines() == ["NAME    N   REASON", "日本語  1   -", "x       22  why not"]


def test_a_table_has_one_heading_and_none_when_empty(capsys):
    table = output.Table("A", "B")
    table.add([])
    assert table.empty
    assert capsys.readouterr().out == ""
    table.add([("1", "x")] * 2500)
    table.add([("2", "y")])
    assert capsys.readouterr().out.splitlines() == ["A  B", *["1  x"] * 2500, "2  y"]


@pytest.mark.parametrize("columns", [30, 60])
def test_a_terminal_gets_every_word_of_the_last_column_within_its_width(capsys, screen, columns):
    screen(columns)
    words = [f"word{n}" for n in range(30)]
    output.Table("NAME", "REASON", clipped=["NAME"]).add([("n" * 100, " ".join(words))])
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= columns
    assert printed.split()[2:] == ["n" * 11 + "…", *words]


def test_a_pipe_gets_whole_lines(capsys):
    output.Table("NAME", "REASON", clipped=["NAME"]).add([("n" * 100, "word " * 99 + "end")])
    assert capsys.readouterr().out.splitlines()[1] == "n" * 100 + "  " + "word " * 99 + "end"
