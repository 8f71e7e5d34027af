"""Remembering compiles: the key, one lookup, memory, the folder and the report."""
