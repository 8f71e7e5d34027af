"""The release. The build reads it from here, so a checkout knows it too."""

__version__ = "0.2.0"
