"""Files in, chunks of sequences out."""
