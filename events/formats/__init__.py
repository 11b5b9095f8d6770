"""Older shapes of the contract: logs in an older format, and programs that speak an older protocol."""
