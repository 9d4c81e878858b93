"""What `gpuirf.inspection` works out about one tree."""
