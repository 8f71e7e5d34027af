"""Arithmetic on several numbers at once."""
