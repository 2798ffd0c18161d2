"""Which of tokext's modules a function can reach, judged from the source alone.

A top-level name leads to the names that its definition mentions, and an imported name to its definition. That
overestimates what runs, which is the safe side for a cache key.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache

Name = tuple[str, str]
"""A module, and a name at its top level."""

_EVERYTHING = "*"
_ON_IMPORT = "<statements>"


def modules_used(sources: Mapping[str, bytes], module: str, function: str) -> set[str]:
    """The modules among `sources` that the function can reach, other than through its own decorators."""
    (definition,) = _definitions(sources[module])[function]
    assert isinstance(definition, ast.FunctionDef)
    parts = [definition.args, *definition.body, *filter(None, [definition.returns])]
    waiting = [name for part in parts for name in _mentions(part, module)]
    reached: set[Name] = {(module, function)}
    while waiting:
        owner, name = item = waiting.pop()
        if item in reached or owner not in sources:
            continue
        reached.add(item)
        definitions = _definitions(sources[owner])
        if f"{owner}.{name}" in sources:
            waiting.append((f"{owner}.{name}", _EVERYTHING))
        if name == _EVERYTHING:
            waiting += [(owner, each) for each in definitions]
        waiting.append((owner, _ON_IMPORT))
        waiting += [each for node in definitions.get(name, ()) for each in _mentions(node, owner)]
    return {owner for owner, _ in reached}


@cache
def _definitions(source: bytes) -> dict[str, list[ast.AST]]:
    """The statements that bind each top-level name. All others count as run on import."""
    found: dict[str, list[ast.AST]] = defaultdict(list)
    statements = ast.parse(source).body
    for node in statements:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            statements += node.body  # where a package declares the names that it imports on first use
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name].append(node)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                found[alias.asname or alias.name].append(ast.ImportFrom(node.module, [alias], node.level))
        elif isinstance(node, ast.Import):
            for alias in node.names:
                found[alias.asname or alias.name.partition(".")[0]].append(ast.Import([alias]))
        else:
            targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
            for target in targets:
                found[target.id if isinstance(target, ast.Name) else _ON_IMPORT].append(node)
    return dict(found)


def _mentions(node: ast.AST, module: str) -> Iterator[Name]:
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "tokext":
        yield "tokext", node.attr
    elif isinstance(node, ast.Name):
        yield module, node.id
    elif isinstance(node, ast.ImportFrom):
        yield from ((node.module or "", alias.name) for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from ((alias.name, _EVERYTHING) for alias in node.names)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _mentions(child, module)
