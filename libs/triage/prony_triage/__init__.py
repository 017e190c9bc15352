"""Why pods do not start or stay up: a collector reads a snapshot, and rules turn it into findings."""
