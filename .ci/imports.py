#!/usr/bin/env python3
"""Checks that imports under src/ point down the module order, and that no folder has an import circle.

A name is traced through `pub use` to the file that defines it. A folder's own `mod.rs` counts as one of its files,
so a file may not use what `mod.rs` defines if `mod.rs` also uses that file. Test modules are left out.
"""

import graphlib
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

#: From the top. A module may import only from modules that come after it.
ORDER = [
    "fuzzing",
    "cli",
    "app",
    "operator",
    "membership",
    "scaler",
    "admin",
    "source",
    "monitor",
    "workload",
    "compile",
    "watch",
    "manifests",
    "health",
    "store",
    "model",
    "api",
    "peer",
    "http",
    "tcp",
    "routing",
    "wake",
    "upstream",
    "net",
    "telemetry",
    "clock",
]

#: A path from the crate's root, such as ("net", "tls", "Acceptor").
Name = tuple[str, ...]

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\b[bc]?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL
)
_INLINE_MODULE = re.compile(r"(#\[cfg\(test\)\]\s*)?(?:pub\S*\s+)?\bmod\s+\w+\s*\{")
_TEST_CHILD = re.compile(r"#\[cfg\(test\)\]\s*(?:pub\S*\s+)?mod\s+\w+\s*;")
_CHILD = re.compile(r"\bmod\s+(\w+)\s*;")
_USE = re.compile(r"\b(pub(?:\([^)]*\))?\s+)?use\s+([^;<]+);")
_PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


@dataclass
class Module:
    file: Path
    #: The names that `use` brings in, and what each stands for.
    aliases: dict[str, Name] = field(default_factory=dict)
    #: Every name that the code depends on. A `pub use` adds one only if the code also mentions it.
    uses: list[Name] = field(default_factory=list)
    exports: list[Name] = field(default_factory=list)


def _code(file: Path) -> str:
    """Returns the file without its comments, literals and test modules. Other inline modules are merged into it."""
    code = _TEST_CHILD.sub("", _COMMENT_OR_LITERAL.sub(" ", file.read_text(encoding="utf-8")))
    while found := _INLINE_MODULE.search(code):
        end, depth = found.end(), 1
        while depth:
            depth += {"{": 1, "}": -1}.get(code[end], 0)
            end += 1
        inside = "" if found[1] else re.sub(r"(?<!:)\bsuper::", "self::", code[found.end() : end - 1])
        code = code[: found.start()] + inside + code[end:]
    return code


def _leaves(tree: str) -> Iterator[tuple[str, Name]]:
    """Turns `a::{b, c as d}` into ("b", ("a", "b")) and ("d", ("a", "c"))."""
    prefixes: list[Name] = [()]
    words: list[str] = []
    for token in re.findall(r"[\w*]+|[{},]", tree + ","):
        if token == "{":
            prefixes.append((*prefixes[-1], *words))
        elif token not in ",}":
            words.append(token)
            continue
        elif words:
            path = (*prefixes[-1], *(words[:-2] if "as" in words else words))
            path = path[:-1] if path[-1] == "self" else path
            yield words[-1] if "as" in words else path[-1], path
        if token == "}":
            prefixes.pop()
        words = []


def _read(file: Path, name: Name, modules: dict[Name, Module]) -> None:
    code, module = _code(file), Module(file)
    modules[name] = module
    children = _CHILD.findall(code)
    folder = file.parent if file.stem in ("lib", "mod") else file.with_suffix("")
    for child in children:
        flat = folder / f"{child}.rs"
        _read(flat if flat.exists() else folder / child / "mod.rs", (*name, child), modules)

    def absolute(path: Name) -> Name | None:
        """Returns None for a path into another crate."""
        if path[0] == "crate":
            return path[1:]
        if path[0] in ("self", "super"):
            return (*name[: len(name) - path.count("super")], *(part for part in path if part not in ("self", "super")))
        if path[0] in children:
            return (*name, *path)
        return (*module.aliases[path[0]], *path[1:]) if path[0] in module.aliases else None

    body = _USE.sub(" ", code)
    words = set(re.findall(r"\w+", body))
    for public, tree in _USE.findall(code):
        for alias, path in _leaves(tree):
            if (target := absolute(path)) is not None:
                module.aliases[alias] = target
                (module.exports if public and alias not in words else module.uses).append(target)
    module.uses += filter(None, (absolute(tuple(path.split("::"))) for path in _PATH.findall(body)))


def _home(name: Name, modules: dict[Name, Module]) -> Name:
    """Returns the module that defines `name`."""
    depth = max(depth for depth in range(len(name) + 1) if name[:depth] in modules)
    owner, rest = name[:depth], name[depth:]
    if rest and (origin := modules[owner].aliases.get(rest[0])) and origin != (*owner, rest[0]):
        return _home((*origin, *rest[1:]), modules)
    return owner


def check(root: Path, order: Sequence[str]) -> list[str]:
    """Returns one message for each fault in the crate whose lib.rs is in `root`."""
    modules: dict[Name, Module] = {}
    _read(root / "lib.rs", (), modules)
    present = {name[0] for name in modules if name}
    faults = [f"`{name}` is missing from the module order" for name in sorted(present - set(order))]
    faults += [f"`{name}` is in the module order, but does not exist" for name in order if name not in present]
    if faults:
        return faults

    # For each folder: which of its members imports which, and an example.
    folders: dict[Name, dict[str, dict[str, str]]] = {}
    for name, module in modules.items():
        for used in [*module.uses, *module.exports] if name else []:
            home = _home(used, modules)
            example = f"{module.file} uses {'::'.join(used)}"
            if home[:1] != name[:1]:
                if not home or order.index(home[0]) < order.index(name[0]):
                    faults.append(f"{module.file} uses {'::'.join(home) or 'lib.rs'}, which is above `{name[0]}`")
            # Importing a module by name is no dependency yet: the paths that go through it are.
            elif home != name and used not in modules and used in module.uses:
                depth = next(depth for depth in range(len(name) + 1) if home[: depth + 1] != name[: depth + 1])
                source, target = ((*path, "mod.rs")[depth] for path in (name, home))
                folders.setdefault(name[:depth], {}).setdefault(source, {}).setdefault(target, example)
    return [*dict.fromkeys(faults), *(circle for graph in folders.values() for circle in _circles(graph))]


def _circles(graph: dict[str, dict[str, str]]) -> Iterator[str]:
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            steps = [graph[source][target] for source, target in zip(circle, circle[1:], strict=False)]
            yield "\n    ".join(["an import circle:", *steps])
            del graph[circle[-2]][circle[-1]]
        else:
            return


if __name__ == "__main__":
    sys.exit("\n".join(check(Path("src"), ORDER)) or None)
