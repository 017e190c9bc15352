"""Each section of the config, beside the flags that set it."""
