"""The log and the stored scripts to one file, and back into an empty pool."""
