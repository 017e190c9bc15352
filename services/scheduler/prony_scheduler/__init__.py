"""The scheduler: the life of a run, and the launcher of its local processes. Internal."""
