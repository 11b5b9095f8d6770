"""Steps: tasks that a process of a job starts on any of the job's nodes. It needs the nodes' workers, and no login."""
