"""Reports on a table or a model, in the user's own terms."""
