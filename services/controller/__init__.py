"""The only writer of the log: the thin shell that does the I/O around the pure core."""
