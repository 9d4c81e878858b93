"""Drawing, from plain frames. Both `gpuirf.plots` and the results' own `plot` methods call it."""
