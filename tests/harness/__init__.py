"""Two ways to run the unmodified kernels with no GPU, on one scheduler (`cuda_on_host.h`).

The host harness (`device.py`) compiles their source with g++, and can look for races. It needs no
CuPy. The PTX harness (`driver.py`) runs real CuPy and NVRTC's PTX, and counts each block's work.
"""
