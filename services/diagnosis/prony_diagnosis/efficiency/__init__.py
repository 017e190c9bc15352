"""How much of the GPU's memory bandwidth and arithmetic a run reached."""
