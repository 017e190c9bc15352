"""The profiler on Kubernetes: from a CUDAExperiment to a WorkloadProfile and its execution."""
