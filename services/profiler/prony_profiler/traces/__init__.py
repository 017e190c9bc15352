"""Reads the PyTorch profiler traces that vLLM and SGLang write."""
