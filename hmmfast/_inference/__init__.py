"""The functions, batches, chains and the engine that runs the kernels on them."""
