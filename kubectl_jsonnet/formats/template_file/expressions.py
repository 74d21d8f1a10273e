"""The expressions between `{{` and `}}`: a field path, with an optional default."""

import json
import re
from typing import Any, NamedTuple

from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import type_name
from kubectl_jsonnet.model.objects import Obj, child_path, dig

_PATH = r"(?:\.[^\W\d](?:[\w-]*\w)?)+|\."
_LITERAL = r'"(?:[^"\\\n]|\\.)*"|`[^`]*`|-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?|true|false'
_EXPRESSION = re.compile(
    rf"\{{\{{(?P<trim_before>-\s)?\s*(?P<path>{_PATH})\s*(?:\|\s*default\s+(?P<default>{_LITERAL}|{_PATH})\s*)?"
    r"(?:(?<=\s)-\}\}\s*|\}\})"
)
# By a word of the refused expression. The first that is found gives the example.
_JSONNET_WAYS = {
    "kget": "related.settings[0].data.key, with a `related` entry in the watches file",
    "if": "if object.spec.enabled then 'a' else 'b'",
    "range": "[item.name for item in object.spec.items]",
    "index": "object.metadata.labels['app.kubernetes.io/name']",
    "jsonPath": "object.spec.rules[0].host",
    "data.ToJSON": "std.manifestJsonMinified(object.spec.values)",
    "random": "a Secret with the annotation kubectl-jsonnet/generate",
    "math": "object.spec.replicas * 2",
    "coll": "object.spec.defaults + { key: 'value' }",
    "print": "'%s-%s' % [object.metadata.name, object.spec.suffix]",
}


class Field(NamedTuple):
    """`default` is a literal, another Field, or None."""

    keys: tuple[str, ...]
    default: Any = None

    def read(self, scope: Obj) -> Any:
        """As in Go templates, the default also stands in for false, 0 and whatever is empty."""
        value = dig(scope, *self.keys)
        if value or self.default is None:
            return value
        return self.default.read(scope) if isinstance(self.default, Field) else self.default

    def __str__(self) -> str:
        return "." + ".".join(self.keys)


class Text(NamedTuple):
    """A string of the file that holds expressions."""

    parts: tuple[str | Field, ...]
    where: str

    def value(self, scope: Obj) -> Any:
        only = self.parts[0]
        return only.read(scope) if len(self.parts) == 1 and isinstance(only, Field) else self.text(scope)

    def text(self, scope: Obj) -> str:
        return "".join(part if isinstance(part, str) else self._printed(part, scope) for part in self.parts)

    def _printed(self, field: Field, scope: Obj) -> str:
        value = field.read(scope)
        if value is None:
            raise Error(f'{self.where}: the source has no {field}; set it, or write {{{{{field} | default "x"}}}}')
        if isinstance(value, dict | list):
            raise Error(
                f"{self.where}: {field} is {type_name(value)}, which cannot be part of a text; "
                "name a field inside it, or make the expression the whole string"
            )
        return scalar_text(value)


def scalar_text(value: str | float) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def refusal(what: str, example: str) -> Error:
    return Error(f"{what}; write the template as a manifest.jsonnet with `function(object)`, and use: {example}")


def compiled(value: Any, where: str) -> Any:
    """The value with a Text in the place of each key and string that holds an expression."""
    if isinstance(value, dict):
        return {compiled(key, where): compiled(each, child_path(where, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [compiled(each, child_path(where, index)) for index, each in enumerate(value)]
    return _parse(value, where) if isinstance(value, str) and "{{" in value else value


def evaluated(value: Any, scope: Obj) -> Any:
    """Fills in a compiled value. It walks the template alone, so what the source holds is never evaluated."""
    if isinstance(value, dict):
        entries = ((key, each, evaluated(each, scope)) for key, each in value.items())
        return {
            key.text(scope) if isinstance(key, Text) else key: result
            for key, each, result in entries
            if result is not None or each is None
        }
    if isinstance(value, list):
        return [_item(each, scope) for each in value]
    return value.value(scope) if isinstance(value, Text) else value


def _item(item: Any, scope: Obj) -> Any:
    """A missing field leaves its key out of an object, but would shift the rest of a list: `text` refuses it."""
    result = evaluated(item, scope)
    return item.text(scope) if result is None and isinstance(item, Text) else result


def _parse(text: str, where: str) -> Text:
    parts: list[str | Field] = []
    position = 0
    while (start := text.find("{{", position)) >= 0:
        match = _EXPRESSION.match(text, start)
        if match is None:
            raise _unsupported(text[start:], where)
        before = text[position:start]
        parts.append(before.rstrip() if match["trim_before"] else before)
        parts.append(Field(_keys(match["path"]), _default(match["default"], where)))
        position = match.end()
    return Text(tuple(part for part in (*parts, text[position:]) if part != ""), where)


def _keys(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.split(".")))


def _default(written: str | None, where: str) -> Any:
    if written is None:
        return None
    if written.startswith("."):
        return Field(_keys(written))
    if written.startswith("`"):
        return written[1:-1]
    try:
        return json.loads(written)
    except ValueError:
        raise Error(f"{where}: the default {written} has an unknown escape; put it between backticks") from None


def _unsupported(rest: str, where: str) -> Error:
    inside, closing, _ = rest.partition("}}")
    expression = re.sub(r"\s+", " ", inside)[:120] + closing
    if not closing:
        return Error(f"{where}: {expression} is never closed; add }}}}")
    ways = (way for word, way in _JSONNET_WAYS.items() if re.search(rf"(?<![\w.]){re.escape(word)}", inside))
    what = f"{where}: {expression} is not supported, only field paths like {{{{.spec.size | default 1}}}} are"
    return refusal(what, next(ways, "any expression, like std.asciiUpper(object.metadata.name)"))
