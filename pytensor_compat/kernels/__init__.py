"""Numba kernels that depend on a graph's structure and not on its data."""
