"""Which waiting job goes where. All that is kept here is derived from the state."""
