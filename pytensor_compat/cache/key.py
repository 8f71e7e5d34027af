"""Keys: named ingredients, so that a reviewer can audit one and a miss can be explained."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import TypeVar

import attrs

T = TypeVar("T")
#: An ingredient is a table of named parts. Values are compared by their ``repr``.
Parts = Mapping[str, object]


@attrs.frozen
class Key:
    digest: str
    ingredients: dict[str, Parts]

    @classmethod
    def of(cls, subject: T, recipe: Mapping[str, Callable[[T], Parts]]) -> Key:
        ingredients = {name: ingredient(subject) for name, ingredient in recipe.items()}
        return cls(sha256(repr(ingredients).encode(errors="replace")).hexdigest(), ingredients)

    def checksums(self) -> dict[str, dict[str, int]]:
        """Enough to tell which part of another key differs, and no more."""
        return {
            ingredient: {
                name: zlib.crc32(repr(value).encode(errors="replace"))
                for name, value in parts.items()
            }
            for ingredient, parts in self.ingredients.items()
        }
