"""Keys: named ingredients, so that a reviewer can audit one and a miss can be explained."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

import attrs
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.cache import environment
from pytensor_compat.cache.fingerprint import Fingerprint, UnkeyableError
from pytensor_compat.cache.names import tags_in
from pytensor_compat.conversion.model import Labels
from pytensor_compat.conversion.provenance import is_users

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
class Setting:
    """What is to be done to a graph, and all else that the result depends on."""

    purpose: str
    mode: Mode | None = None
    active_mode: Mode | None = None
    query: RewriteDatabaseQuery | None = None
    late_folding: bool = False
    protected: list[int] | None = None
    updates: Mapping[Any, Any] | None = None
    features: Sequence[tuple[str, object]] = ()
    differentiates: bool = False

    @cached_property
    def rewrites(self) -> environment.Rewrites:
        return environment.rewrites()

    @cached_property
    def flags(self) -> Parts:
        linker = getattr(self.active_mode or self.mode, "linker", None)
        python_only = linker is None or "py_only" in linker.required_rewrites
        return environment.flags(uses_c=not (python_only or isinstance(linker, JITLinker)))


@attrs.define(slots=False)
class Request(Subject):
    """All that rewriting can see. ``graph`` takes the parameters as its last inputs."""

    labels: Labels
    input_tags: list[dict[str, Any]]
    #: How many inputs are parameters, and which of those are the lengths of what.
    parameters: object
    setting: Setting

    @property
    def rewrites(self) -> environment.Rewrites:
        return self.setting.rewrites


def user_code(subject: Subject) -> Parts:
    """The ops from outside PyTensor. A user's own raise `UnkeyableError`."""
    foreign = [thing for payload in subject.graph.payloads for thing in payload.value.foreign]
    return {"ops": subject.digest_of(*foreign)}


def registered_rewrites(subject: Subject) -> Parts:
    for name, only_own_ops in subject.rewrites.users.items():
        if not only_own_ops or any(map(is_users, subject.graph.payloads)):
            raise UnkeyableError(
                f"the rewrite {name} is your own code, which runs on every compile"
            )
    return subject.rewrites.digests


def versions(subject: Subject) -> Parts:
    return environment.versions(subject.fingerprint.libraries | subject.rewrites.libraries)


def _mode(request: Request) -> Parts:
    setting = request.setting
    modes = {"mode": setting.mode, "outer mode": setting.active_mode, "query": setting.query}
    return {"purpose": setting.purpose, **{k: request.digest_of(v) for k, v in modes.items()}}


def _tags(request: Request) -> Parts:
    tags = [*enumerate(request.input_tags), *tags_in(request.graph, request.labels)]
    return {f"{', '.join(own)} at {place}": request.digest_of(own) for place, own in tags if own}


# Versions come last: the ingredients before them find out which libraries take part.
INGREDIENTS: dict[str, Callable[[Request], Parts]] = {
    "graph": lambda request: {"digest": request.graph.digest},
    "parameters": lambda request: {"places": request.parameters},
    "tags": _tags,
    "protected inputs": lambda request: {"positions": request.setting.protected},
    "updates": lambda request: {"mapping": sorted((request.setting.updates or {}).items())},
    "features": lambda request: dict(request.setting.features),
    "mode": _mode,
    "options": lambda request: {"late_folding": request.setting.late_folding},
    "other packages": user_code,
    "rewrites": registered_rewrites,
    "config": lambda request: request.setting.flags,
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
