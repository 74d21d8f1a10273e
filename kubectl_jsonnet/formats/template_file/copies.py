"""`copyToNamespaces`: where the source's copies go, and what they carry."""

import json
import re
from typing import NamedTuple

from kubectl_jsonnet.formats.output import find_steps
from kubectl_jsonnet.formats.template import Inputs
from kubectl_jsonnet.formats.template_file.selectors import Selector, read_selector, selector_text
from kubectl_jsonnet.model import names
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import expect, expect_fields
from kubectl_jsonnet.model.objects import Obj, dig, is_terminating
from kubectl_jsonnet.model.plan import Step

RELATED = "namespaces"


class Copies(NamedTuple):
    """The listed namespaces and the selected ones. Without a selector, none is selected."""

    listed: frozenset[str]
    selector: Selector | None

    def watch_keys(self) -> Obj:
        # A listed namespace need not match the selector, and must be seen all the same.
        narrowed = {"selector": selector_text(self.selector)} if self.selector and not self.listed else {}
        related = {RELATED: {"resource": "namespaces", **narrowed}}
        return {"crossNamespace": True, "onUnmatch": "delete", "related": related}

    def steps(self, inputs: Inputs) -> list[Step]:
        if not inputs.namespace:
            raise Error("spec.copyToNamespaces: the source is cluster-scoped, so it cannot be copied; remove the field")
        targets = self.listed
        if inputs.related and RELATED in inputs.related:
            namespaces = json.loads(inputs.related[RELATED])
            targets = frozenset(each["metadata"]["name"] for each in namespaces if self._takes_a_copy(each))
        copies = {target: _copy(inputs.object, target) for target in sorted(targets - {inputs.namespace})}
        return [step for target, copy in copies.items() for step in find_steps(copy, f"(the copy in {target})")]

    def _takes_a_copy(self, namespace: Obj) -> bool:
        if is_terminating(namespace) or dig(namespace, "status", "phase") == "Terminating":
            return False
        labels = namespace["metadata"].get("labels") or {}
        selected = self.selector is not None and all(requirement.holds(labels) for requirement in self.selector)
        return selected or namespace["metadata"]["name"] in self.listed


def read_copies(given: Obj, where: str) -> Copies:
    fields = expect_fields(given, {"namespaces": list, "namespaceSelector": dict}, where)
    if not fields:
        raise Error(f"{where} names no namespace; add `namespaces` or `namespaceSelector`")
    for index, name in enumerate(fields.get("namespaces", [])):
        if not re.fullmatch(names.DNS_LABEL, expect(name, str, f"{where}.namespaces[{index}]")):
            raise Error(f"{where}.namespaces[{index}]: {name!r} is no namespace; give a name, or use namespaceSelector")
    selector = fields.get("namespaceSelector")
    return Copies(
        frozenset(fields.get("namespaces", [])),
        None if selector is None else read_selector(selector, f"{where}.namespaceSelector"),
    )


def _copy(source: Obj, namespace: str) -> Obj:
    """Of the metadata, only the user's labels and annotations are worth copying."""
    metadata: Obj = {"name": source["metadata"]["name"], "namespace": namespace}
    for field in ("labels", "annotations"):
        entries = (source["metadata"].get(field) or {}).items()
        if kept := {key: value for key, value in entries if not key.startswith(names.PREFIX)}:
            metadata[field] = kept
    return {key: value for key, value in source.items() if key != "status"} | {"metadata": metadata}
