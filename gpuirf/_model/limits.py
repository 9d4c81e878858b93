"""The most that a model can be fitted on. The widths of an entry's fields set these."""

MAX_ENVS, MAX_CLASSES, MAX_ROWS = 2**16, 2**12, 2**31 - 1
