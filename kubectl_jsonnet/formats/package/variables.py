"""Variables, whose values may hold Jinja. Each is expanded when a template asks for it, and so can use its `name`."""

import re
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

from kubectl_jsonnet.formats.package.context import Context
from kubectl_jsonnet.formats.package.printing import expand
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import suggestion
from kubectl_jsonnet.model.objects import Obj, child_path, dig, merged

JINJA = r"\{[{%#]"
# `$` is no name in Jinja; this one takes its place.
MANIFEST = "_manifest"


class Layer(NamedTuple):
    """`path` names the place in the manifest, for errors and random values. Without one, the values are final."""

    path: str
    values: Obj
    # The names whose values hold Jinja.
    templated: frozenset[str] = frozenset()


def layer(path: str, values: Obj) -> Layer:
    return Layer(path, values, frozenset(name for name, value in values.items() if holds_jinja(value)))


def holds_jinja(value: Any) -> bool:
    if isinstance(value, dict):
        return any(holds_jinja(key) or holds_jinja(each) for key, each in value.items())
    if isinstance(value, list):
        return any(map(holds_jinja, value))
    # A lone `{#` is more likely the shell's `${#list}` than a comment.
    return isinstance(value, str) and ("{{" in value or "{%" in value)


class Scope:
    """Layers of variables, in rising precedence. Without `expands`, their Jinja stays as it is."""

    def __init__(self, context: Context, layers: Iterable[Layer], expands: bool = True) -> None:
        self.context = context
        self.layers = list(layers)
        self._expands = expands
        self._values: Obj = {}
        self._pending: list[str] = []

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.layers for name in each.values if name != MANIFEST))

    def pick(self, names: Iterable[str]) -> Obj:
        """The values of those names that exist."""
        return {name: self.get(name) for name in names if any(name in each.values for each in self.layers)}

    def get(self, name: str) -> Any:
        if name not in self._values:
            if name in self._pending:
                cycle = " -> ".join([*self._pending[self._pending.index(name) :], name])
                raise Error(f"{self.context.file}: variables refer to themselves: {cycle}; give one a value")
            self._pending.append(name)
            found = []
            for path, values, templated in reversed(self.layers):
                if name in values:
                    expands = self._expands and name in templated
                    found.append(self.expanded(values[name], child_path(path, name)) if expands else values[name])
                    if not path or not isinstance(found[-1], dict):
                        break
            self._values[name] = reduce(merged, reversed(found)) if found else None
            self._pending.pop()
        return self._values[name]

    def expanded(self, value: Any, path: str) -> Any:
        """A copy of a value from the manifest, with its Jinja expanded."""
        if isinstance(value, dict):
            return {self._text(key, path): self.expanded(each, child_path(path, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [self.expanded(each, child_path(path, index)) for index, each in enumerate(value)]
        if not self._expands or not holds_jinja(value):
            return value
        if whole := re.fullmatch(r"\{\{\s*(\$\.)?([A-Za-z_][\w.-]*)\s*\}\}", value):
            if whole[1]:
                return self._from_manifest(whole[2].split("."), path)
            name, *keys = whole[2].split(".")
            if isinstance(structure := dig(self.get(name), *keys), dict | list):
                return structure
        return self._text(value, path)

    def _from_manifest(self, keys: list[str], path: str) -> Any:
        value = self.get(MANIFEST) | {"variables": self.pick(keys[1:2] or self.names())}
        for depth, key in enumerate(keys):
            known = value if isinstance(value, dict) else {}
            if key not in known:
                advice = suggestion(key, self.names() if keys[:depth] == ["variables"] else known)
                raise Error(f"{self.context.file}: {path}: there is no $.{'.'.join(keys[: depth + 1])}; {advice}")
            value = value[key]
        return value

    def _text(self, source: str, path: str) -> str:
        if not self._expands or not holds_jinja(source):
            return source
        source = re.sub(r"(\{\{\s*)\$\.variables\.", r"\1", source)
        source = re.sub(r"(\{\{\s*)\$\.", rf"\1{MANIFEST}.", source)
        return self.jinja(source, f"{self.context.file}: {path}", (path,), into_yaml=False)

    def jinja(self, source: str, where: str, place: tuple[str, ...], into_yaml: bool) -> str:
        """`place` identifies the template's random values."""
        if not re.search(JINJA, source):
            return source
        from kubectl_jsonnet.formats.package.jinja import prepare

        run, names = prepare(source, where, lambda: self.context.draw_at(*place))
        return expand(source, run, self.pick(names), self.context.untrusted, into_yaml)
