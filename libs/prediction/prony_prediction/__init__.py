"""A model of a batching server: its scheduler, fitting it to measurements, and predicting from it."""
