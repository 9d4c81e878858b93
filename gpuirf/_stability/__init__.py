"""Which features a stable model may use: the screen, and the trial of what it flags."""
