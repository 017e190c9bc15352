"""The Kubernetes launcher: the operator for BenchmarkJob and BenchmarkSweep."""
