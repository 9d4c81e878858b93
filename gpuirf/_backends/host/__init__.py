"""Compiled host code that serves both backends."""
