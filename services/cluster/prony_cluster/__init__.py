"""What `prony cluster` shows: the overview, log search and the audit. It also answers over NATS."""
