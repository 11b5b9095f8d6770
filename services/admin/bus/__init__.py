"""Finding, configuring and starting nats-server, and its logins."""
