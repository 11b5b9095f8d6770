"""What runs a job of HTCondor's parallel universe: a first process on its head, which starts each task in a step."""
