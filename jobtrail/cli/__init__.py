"""The subcommands of `jobtrail` that run jobs and pools. `jobtrail.program` puts them together with the others."""
