"""Prints what a caller may rely on in the package `mooncake` under the given folder, one fact a line.

A compatible change only adds lines. Importing the package does not load the library, so no wheel is needed.
"""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import Path
from typing import Any, get_overloads


def signature_facts(name: str, function: Callable[..., object]) -> Iterator[str]:
    parameters = list(inspect.signature(function).parameters.values())
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    keywords = sorted(p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.default is p.empty)
    for count in range(sum(p.default is p.empty for p in positional), len(positional) + 1):
        yield f"{name} can be called with {count} positional arguments and the keywords {keywords}"
    for place, p in enumerate(parameters):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{name} takes {p.kind.description} arguments"
            continue
        if p.kind != p.KEYWORD_ONLY:
            yield f"{name} takes {p.name} at place {place}"
        if p.kind != p.POSITIONAL_ONLY:
            yield f"{name} takes {p.name} by name"
        if p.default is not p.empty:
            yield f"{name} has the default {p.name}={p.default!r}"


def is_ours(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("mooncake")


def facts(name: str, thing: Any) -> Iterator[str]:
    yield f"{name} exists"
    if isinstance(thing, Enum):
        yield f"{name} is {thing.value!r}"
    elif isinstance(thing, property) and thing.fset:
        yield f"{name} can be set"
    elif inspect.isroutine(thing) and is_ours(thing):
        for form in thing, *get_overloads(thing):
            yield from signature_facts(name, form)
    elif inspect.isclass(thing) and is_ours(thing):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__ if issubclass(base, BaseException))
        for member, value in inspect.getmembers(thing):
            if not member.startswith("_") or (member.endswith("__") and inspect.isfunction(value) and is_ours(value)):
                yield from facts(f"{name}.{member}", value)


def main(folder: Path) -> None:
    sys.path.insert(0, str(folder))
    for path in sorted(folder.glob("mooncake/**/*.py")):
        parts = [part for part in path.relative_to(folder).with_suffix("").parts if part != "__init__"]
        if any(part.startswith("_") for part in parts):
            continue
        name = ".".join(parts)
        try:
            module = importlib.import_module(name)
        except ImportError as error:
            if error.name != name:
                raise
            continue  # It stands for a module of Mooncake's that is not offered.
        print(name, "exists")
        for member, value in vars(module).items():
            if member in getattr(module, "__all__", ()) or isinstance(value, Enum):
                print(*facts(f"{name}.{member}", value), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
