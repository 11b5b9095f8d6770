"""The views are built anew when a fold changes, and not when only prose does."""

import ast
import io
import re
import shutil
import subprocess
import sys
import tokenize
from pathlib import Path

import pytest

import jobtrail
from jobtrail.projections.version import fold_files, fold_version, without_prose

ROOT = Path(jobtrail.__file__).parent
FOLDS = [path for path in fold_files() if path.suffix == ".py"]
# The folds use these only for types, for constants that they do not store, or for records whose fields count.
NO_PART_OF_A_FOLD = {
    *(f"events/{name}.py" for name in ("commands", "commit", "errors", "limits", "phases", "queries", "workers")),
    "events/mailboxes.py",
    "events/selector.py",
    "events/spec_changes.py",
    "events/transport/log.py",
    "events/versions.py",
    "projections/pacing.py",
    "projections/sqlite/damage.py",
    "projections/version.py",
}


def tokens(source):
    found = tokenize.generate_tokens(io.StringIO(source).readline)
    return [token for token in found if token.string.strip() and token.type != tokenize.COMMENT]


@pytest.mark.parametrize("path", FOLDS, ids=lambda path: path.stem)
def test_all_the_prose_is_left_out_and_nothing_else(path):
    source = path.read_text()
    statements = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Expr))
    docstrings = {(node.lineno, node.col_offset) for node in statements if isinstance(node.value, ast.Constant)}
    code = "".join(token.string for token in tokens(source) if token.start not in docstrings)
    # From Python 3.12, the token of an f-string has one brace where its source has two.
    assert re.sub(r"[\s{}]", "", without_prose(source)) == re.sub(r"[\s{}]", "", code)


def test_the_folds_import_nothing_that_is_not_counted():
    imported = set()
    for node in (node for path in FOLDS for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jobtrail"):
            base = ROOT.joinpath(*node.module.split(".")[1:])
            candidates = base.with_suffix(".py"), *(base / f"{alias.name}.py" for alias in node.names)
            imported |= {path for path in candidates if path.exists()}
    assert {str(path.relative_to(ROOT)) for path in imported - set(FOLDS)} <= NO_PART_OF_A_FOLD


@pytest.mark.parametrize(
    ("name", "old", "new", "changes"),
    [
        ("events/catalog.py", '"""It is over."""', '"""It has ended."""  # for good', False),
        ("events/queries.py", "class UsersQuery(", "LATER = 1\n\n\nclass UsersQuery(", False),
        ("projections/sqlite/schema.sql", "-- A position", "-- Each position", False),
        ("projections/lifecycle.py", "NODES_REMEMBERED = 8", "NODES_REMEMBERED = 9", True),
        ("projections/sqlite/schema.sql", "CREATE INDEX live_jobs", "CREATE UNIQUE INDEX live_jobs", True),
        ("events/formats/format_1.py", "was removed", "is removed", True),
    ],
)
def test_what_changes_the_version(tmp_path, name, old, new, changes):
    shutil.copytree(ROOT, tmp_path / "jobtrail", ignore=shutil.ignore_patterns("__pycache__"))
    path = tmp_path / "jobtrail" / name
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    program = "from jobtrail.projections import version; print(version.fold_version(), version.__file__)"
    found, file = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert (found != fold_version(), Path(file).is_relative_to(tmp_path)) == (changes, True)
