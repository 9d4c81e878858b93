"""From a user's tables, targets, weights and environments to checked arrays."""
