"""Telling a user's own code, which has to run on every compile, from a released package's."""

from __future__ import annotations

from frozen_graph.payload import Payload
from pytensor_compat.conversion.provenance import Token, is_library, package_of


def is_released(code: object) -> bool:
    """Whether a class or function belongs to a package whose version stands for its code."""
    return not isinstance(code, Token) and is_library(package_of(code))


def is_users(payload: Payload) -> bool:
    """Whether an op, type or value depends, at any depth, on what no version stands for."""
    return not all(map(is_released, payload.value.foreign))
