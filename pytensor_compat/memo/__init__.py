"""Remembering rewritten graphs, in memory and on disk."""
