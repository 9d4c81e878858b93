"""Results in the user's own terms: tables, verdicts in words, and the HTML page."""
