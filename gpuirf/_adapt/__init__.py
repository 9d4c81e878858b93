"""Fit a trained model to a few labelled rows of one new environment."""
