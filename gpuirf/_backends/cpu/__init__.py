"""The CPU backend: Numba functions, run on threads."""
