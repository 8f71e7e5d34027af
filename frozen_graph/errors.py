"""The errors of this package."""

import pickle


class FrozenGraphError(AttributeError, TypeError):
    """Something tried to change a frozen graph, node or constant."""


class FormatVersionError(pickle.UnpicklingError, ValueError):
    """A pickle holds a frozen graph in a format that this release cannot read."""
