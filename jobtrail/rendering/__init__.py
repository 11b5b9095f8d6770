"""Text for people, as the CLI, the other schedulers' commands and the dashboard all show it."""
