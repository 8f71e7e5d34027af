"""Keys: named ingredients, so that a reviewer can audit one and a miss can be explained."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any

import attrs
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.cache import environment
from pytensor_compat.cache.fingerprint import Fingerprint
from pytensor_compat.cache.names import tags_in
from pytensor_compat.conversion.model import Labels

#: An ingredient is a table of named parts. Values are compared by their ``repr``.
Parts = Mapping[str, object]


@attrs.define(slots=False)
class Subject:
    """A graph, and what is known of the code that it depends on."""

    graph: FrozenFunctionGraph

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint()

    @cached_property
    def rewrites(self) -> environment.Rewrites:
        return environment.rewrites()

    @property
    def portable(self) -> bool:
        return self.graph.portable and self.fingerprint.portable and self.rewrites.portable

    def digest_of(self, *things: Any) -> str:
        return self.fingerprint.digest(things).hex()


@attrs.define(slots=False)
class Request(Subject):
    """All that rewriting can see. ``graph`` takes the hidden data as its last inputs."""

    labels: Labels
    purpose: str
    mode: Any
    active_mode: Any
    query: RewriteDatabaseQuery
    late_folding: bool
    unsigned: list[bool]
    input_tags: list[dict[str, Any]]
    protected: list[int] | None
    updates: dict[int, int] | None
    features: list[tuple[str, Any]]


def user_code(subject: Subject) -> Parts:
    """The source of ops from outside a released package, and all that it reads."""
    contents = [payload.value for payload in subject.graph.payloads if payload.value.foreign]
    classes = [getattr(content.thing, "cls", type(content.thing)) for content in contents]
    return {
        f"{getattr(cls, '__name__', '')} #{position}": subject.digest_of(*content.foreign)
        for position, (cls, content) in enumerate(zip(classes, contents, strict=True))
    }


def registered_rewrites(subject: Subject) -> Parts:
    return subject.rewrites.digests


def versions(subject: Subject) -> Parts:
    return environment.versions(subject.fingerprint.libraries | subject.rewrites.libraries)


def _mode(request: Request) -> Parts:
    modes = {"mode": request.mode, "outer mode": request.active_mode, "query": request.query}
    return {"purpose": request.purpose, **{k: request.digest_of(v) for k, v in modes.items()}}


def _config(request: Request) -> Parts:
    linker = getattr(request.active_mode or request.mode, "linker", None)
    python_only = linker is None or "py_only" in linker.required_rewrites
    return environment.flags(uses_c=not (python_only or isinstance(linker, JITLinker)))


def _tags(request: Request) -> Parts:
    tags = [*enumerate(request.input_tags), *tags_in(request.graph, request.labels)]
    return {f"{', '.join(own)} at {place}": request.digest_of(own) for place, own in tags if own}


# Versions come last: the ingredients before them find out which libraries take part.
INGREDIENTS: dict[str, Callable[[Request], Parts]] = {
    "graph": lambda request: {"digest": request.graph.digest},
    "hidden data": lambda request: {"unsigned indices": request.unsigned},
    "tags": _tags,
    "protected inputs": lambda request: {"positions": request.protected},
    "updates": lambda request: {"mapping": sorted((request.updates or {}).items())},
    "features": lambda request: dict(request.features),
    "mode": _mode,
    "options": lambda request: {"late_folding": request.late_folding},
    "user code": user_code,
    "rewrites": registered_rewrites,
    "config": _config,
    "versions": versions,
}


@attrs.frozen
class Key:
    digest: str
    ingredients: dict[str, Parts]

    @classmethod
    def of(cls, subject: Any, recipe: Mapping[str, Callable[[Any], Parts]]) -> Key:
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
