"""Freezing and thawing: between PyTensor's variables and frozen graphs."""
