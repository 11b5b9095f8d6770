"""Asks the pool in a folder all that is in a file of answers, and writes the new answers. For the release."""

import sys
from pathlib import Path

import answers

from tests.support.pool import LocalPool

folder, recorded, fresh = map(Path, sys.argv[1:])
questions = [(method, keywords) for method, keywords, _ in answers.read(recorded)]
answers.write(fresh, answers.ask(LocalPool(folder), questions))
