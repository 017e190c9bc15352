"""Nsight Compute: running it, reading what it prints, and classifying kernels."""
