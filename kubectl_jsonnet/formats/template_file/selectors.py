"""Label selectors: read from their object form, written as kubectl's strings, and matched."""

import re
from typing import Any, NamedTuple

from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import expect, expect_choice, expect_fields
from kubectl_jsonnet.model.objects import Obj, child_path

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}"
_WRITTEN = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    def holds(self, labels: Obj) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return _WRITTEN[self.operator].format(self.key, ",".join(self.values))


Selector = tuple[Requirement, ...]


def selector_text(selector: Selector) -> str:
    return ",".join(map(str, selector))


def read_selector(given: Obj, where: str) -> Selector:
    """An empty selector matches everything."""
    fields = expect_fields(given, {"matchLabels": dict, "matchExpressions": list}, where)
    labels = (
        _requirement(key, "In", [value], child_path(f"{where}.matchLabels", key))
        for key, value in fields.get("matchLabels", {}).items()
    )
    expressions = (
        _expression(entry, f"{where}.matchExpressions[{index}]")
        for index, entry in enumerate(fields.get("matchExpressions", []))
    )
    return (*labels, *expressions)


def _expression(entry: Any, where: str) -> Requirement:
    fields = expect_fields(entry, {"key": str, "operator": str, "values": list}, where, ["key", "operator"])
    operator, values = expect_choice(fields["operator"], _WRITTEN, f"{where}.operator"), fields.get("values", [])
    if bool(values) != (operator in ("In", "NotIn")):
        remedy = "takes no `values`; remove them" if values else "needs `values`; add at least one"
        raise Error(f"{where}: the operator {operator} {remedy}")
    return _requirement(fields["key"], operator, values, where)


def _requirement(key: str, operator: str, values: list[Any], where: str) -> Requirement:
    """A comma or a bracket would become part of the selector's syntax."""
    if not re.fullmatch(_KEY, key):
        raise Error(f"{where}: {key!r} is not a label key; write one like app or example.com/tier")
    for value in values:
        if expect(value, str, f"{where}: the value") and not re.fullmatch(_NAME, value):
            raise Error(f"{where}: {value!r} is not a label value; use up to 63 letters, digits, '-', '_' and '.'")
    return Requirement(key, operator, tuple(values))
