"""Nodes that fail the jobs which others complete: avoiding, quarantining and probing them."""
