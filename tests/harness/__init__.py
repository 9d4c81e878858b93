"""Runs the unmodified kernels on the host, behind the interface that the launch code uses."""
