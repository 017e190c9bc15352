"""A config in, a plan out: from a file, flags, a resource or Python keywords. Internal."""
