"""The compiled kernels: one driver module for each instruction set, from the same sources."""
