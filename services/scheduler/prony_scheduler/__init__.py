"""The scheduler: the life of a run, a sweep and a search, whoever submits it. Internal."""
