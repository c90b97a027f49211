"""The hidden chain of a model: its start and its transitions."""
