"""Input files: reading them as people save them, and packing them for the workers."""
