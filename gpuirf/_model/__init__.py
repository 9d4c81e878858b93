"""What a fit leaves behind: plain host arrays."""
