"""The views that a controller keeps in memory. `state` folds the log into all of them."""
