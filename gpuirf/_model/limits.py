"""The most that a model can be fitted on, and the least that it remembers."""

# The widths of an entry's fields set these.
MAX_ENVS, MAX_CLASSES, MAX_ROWS = 2**16, 2**12, 2**31 - 1
# A model stores no label, and no exact value, that fewer training rows hold.
FEWEST_ROWS = 5
