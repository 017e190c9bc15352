"""A simulated LLM server, for the demo and the tests. Internal."""
