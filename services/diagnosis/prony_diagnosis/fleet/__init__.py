"""The cluster as a whole: its overview, its logs and its audit."""
