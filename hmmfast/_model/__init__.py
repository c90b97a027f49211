"""The model: its methods, its training, streams and files."""
