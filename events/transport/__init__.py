"""How records travel and are stored: the bus, JetStream, the log, blobs and TLS."""
