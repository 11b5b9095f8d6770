"""What admins run: a local pool, deployments, backups and `verify`."""
