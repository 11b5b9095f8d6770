"""The files in which nats-server keeps its streams, and the guard that keeps its recovery from destroying any."""
