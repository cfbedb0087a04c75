"""The dependencies that `go.mod`, `package.json` and `pyproject.toml` declare."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any

from packaging.requirements import Requirement

from fleet_memory.graph.synced.records import (
    dependency_name,
)
from harness_policy.toml import parse_toml

Declared = Iterator[tuple[str, str]]

_OTHERS_CODE = {"node_modules", "vendor", "testdata", "third_party"}
_NPM_TABLES = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_LOGIN = re.compile(r"(?<=://)[^/@]*@")
_LONGEST = 256


def is_manifest(path: str) -> bool:
    *folders, name = path.split("/")
    return name in _READERS and _OTHERS_CODE.isdisjoint(folders)


def read_manifest(path: str, content: bytes) -> dict[str, str]:
    """By `<ecosystem>/<module>`. Raises ValueError if the file is faulty."""
    ecosystem, read = _READERS[PurePosixPath(path).name]
    found: dict[str, set[str]] = {}
    try:
        for module, version in read(content.decode("utf-8-sig")):
            version = _LOGIN.sub("", version.strip())[:_LONGEST] or "*"
            if 0 < len(module) <= _LONGEST and (module + version).isprintable():
                found.setdefault(dependency_name(ecosystem, module), set()).add(version)
    except (AttributeError, TypeError, RecursionError):
        raise ValueError("its dependencies are not in the usual form") from None
    return {name: " | ".join(sorted(versions)) for name, versions in found.items()}


def _go(text: str) -> Declared:
    required, replaced, block = {}, {}, list[str]()
    for line in text.splitlines():
        line = re.sub("([()])", r" \1 ", line.partition("//")[0])
        match block + [word.strip('"`') for word in line.split()]:
            case [verb, "("]:
                block = [verb]
            case [*_, ")"]:
                block = []
            case ["require", module, version]:
                required[module] = version
            case ["replace", module, "=>", *other]:
                replaced[module, ""] = " ".join(other)
            case ["replace", module, version, "=>", *other]:
                replaced[module, version] = " ".join(other)
    for module, version in required.items():
        yield module, replaced.get((module, version)) or replaced.get((module, "")) or version


def _npm(text: str) -> Declared:
    package = json.loads(text)
    for table in _NPM_TABLES:
        yield from (package.get(table) or {}).items()


def _python(text: str) -> Declared:
    file = parse_toml(text)
    project, poetry = file.get("project", {}), file.get("tool", {}).get("poetry", {})
    groups = [*project.get("optional-dependencies", {}).values(), *file.get("dependency-groups", {}).values()]
    for group in (project.get("dependencies", []), *groups):
        for requirement in (Requirement(each) for each in group if isinstance(each, str)):
            yield requirement.name, requirement.url or ",".join(sorted(map(str, requirement.specifier)))
    for owner in (poetry, *poetry.get("group", {}).values()):
        for name, wanted in {**owner.get("dependencies", {}), **owner.get("dev-dependencies", {})}.items():
            if name != "python":
                yield from ((name, version) for version in _poetry_versions(wanted))


def _poetry_versions(wanted: Any) -> list[str]:
    return [
        each if isinstance(each, str) else each.get("version") or each.get("rev") or each.get("tag", "")
        for each in (wanted if isinstance(wanted, list) else [wanted])
    ]


_READERS: dict[str, tuple[str, Callable[[str], Declared]]] = {
    "go.mod": ("go", _go),
    "package.json": ("npm", _npm),
    "pyproject.toml": ("pypi", _python),
}
