"""The results-sidecar: verifies stored results and tells subscribers about runs. Internal."""
