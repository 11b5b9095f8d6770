"""Rules: the policy expressions that hold, release and remove jobs."""
