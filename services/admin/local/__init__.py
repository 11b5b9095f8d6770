"""A whole pool on one machine: its folder, its bus, and the supervisor that keeps its parts running."""
