"""What the CLI and the other schedulers' commands share as programs in a terminal."""
