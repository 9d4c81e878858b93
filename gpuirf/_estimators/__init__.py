"""The scikit-learn classes, their parameters and their docstrings.

An estimator turns its parameters into records and hands those down. No package below knows it.
"""
