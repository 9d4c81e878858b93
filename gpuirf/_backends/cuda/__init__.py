"""The CUDA backend: the kernels in `kernels/`, and the code that launches them."""
