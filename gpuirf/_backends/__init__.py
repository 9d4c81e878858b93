"""What bins, grows and predicts: `protocol`, its twins `cpu` and `cuda`, and their `host` code."""
