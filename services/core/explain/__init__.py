"""Answers from the scheduler's state. Nothing here changes what it will do."""
