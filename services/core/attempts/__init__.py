"""Attempts: how they begin and end, their deadlines, and what workers are told of them."""
