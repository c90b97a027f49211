"""The classes of hmmlearn, as an adapter over the model's parts and its training."""
