"""Ops that hold a frozen graph."""
