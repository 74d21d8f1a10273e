"""Reads a playbook, and refuses one that could not run."""

import graphlib
import re
from typing import Any, NamedTuple

from kubectl_jsonnet.formats.playbook.conditions import checks_of
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import Shape, expect_choice, expect_fields, suggestion
from kubectl_jsonnet.model.objects import Obj
from kubectl_jsonnet.model.plan import Check

_ENVELOPE = {"apiVersion": "kustomizeplaybook.world-direct.at/v1beta1", "kind": "KustomizationPlaybook"}
_PLAYBOOK = {**dict.fromkeys(_ENVELOPE, str), "metadata": dict, "prerequisites": list, "components": list}
_COMPONENT: dict[str, Shape] = {
    **dict.fromkeys(("name", "template", "package"), str),
    **dict.fromkeys(("dependsOn", "applyConditions", "readinessConditions"), list),
    **dict.fromkeys(("kustomization", "spec", "variables"), dict),
    "shards": (int, list, dict),
    "envsubst": bool,
}
_CONTENTS = ("kustomization", "template", "package")
_GOES_WITH = {"spec": ("template", "package"), "variables": ("package",), "shards": ("package",)}
_SUBDOMAIN = r"(?=.{1,253}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"


class Component(NamedTuple):
    """It has a `kustomization`, or the `path` of a template or package. With neither, it only waits."""

    name: str
    depends_on: tuple[str, ...]
    when: tuple[Check, ...]
    until: tuple[Check, ...]
    kustomization: Obj
    envsubst: bool
    path: str
    spec: Obj


def read_playbook(document: Any, file: str) -> tuple[tuple[Check, ...], list[Component]]:
    """The prerequisites and the components."""
    playbook = expect_fields({} if document is None else document, _PLAYBOOK, file)
    for key, value in _ENVELOPE.items():
        if key not in playbook:
            raise Error(f"{file}: {key!r} is missing; add `{key}: {value}`")
        expect_choice(playbook[key], [value], f"{file}: {key}")
    entries = enumerate(playbook.get("components", []))
    components = [_component(entry, f"{file}: components[{index}]") for index, entry in entries]
    _check_order(components, file)
    return checks_of(playbook.get("prerequisites", []), f"{file}: prerequisites"), components


def _component(entry: Any, where: str) -> Component:
    fields = expect_fields(entry, _COMPONENT, where, ["name"])
    if not re.fullmatch(_SUBDOMAIN, fields["name"]):
        raise Error(
            f"{where}.name: {fields['name']!r} is no DNS subdomain; use lower-case letters, digits, '-' and '.'"
        )
    _check_content(fields, where)
    kustomization = fields.get("kustomization", {})
    return Component(
        name=fields["name"],
        depends_on=tuple(
            expect_fields(each, {"name": str}, f"{where}.dependsOn[{index}]", ["name"])["name"]
            for index, each in enumerate(fields.get("dependsOn", []))
        ),
        when=checks_of(fields.get("applyConditions", []), f"{where}.applyConditions"),
        until=checks_of(fields.get("readinessConditions", []), f"{where}.readinessConditions"),
        # kustomize refuses one that says nothing.
        kustomization=kustomization if kustomization.keys() - {"apiVersion", "kind"} else {},
        envsubst=fields.get("envsubst", False),
        path=fields.get("template") or fields.get("package", ""),
        spec=fields.get("spec", {}) | {key: fields[key] for key in ("variables", "shards") if key in fields},
    )


def _check_content(fields: Obj, where: str) -> None:
    contents = [key for key in _CONTENTS if key in fields]
    if len(contents) > 1:
        raise Error(f"{where} has both `{contents[0]}` and `{contents[1]}`; give each a component of its own")
    for key, owners in _GOES_WITH.items():
        if key in fields and not any(owner in fields for owner in owners):
            raise Error(f"{where}: `{key}` goes with `{'` or `'.join(owners)}`; add that, or remove `{key}`")
    for key in ("template", "package"):
        if fields.get(key) == "":
            raise Error(f"{where}.{key} is empty; give a path, relative to the playbook")
        if key in fields and fields.get("envsubst"):
            raise Error(f"{where}: `envsubst` applies to a kustomization only; remove it, and use --ext-str or -x")


def _check_order(components: list[Component], file: str) -> None:
    positions: dict[str, int] = {}
    for index, component in enumerate(components):
        if positions.setdefault(component.name, index) != index:
            raise Error(
                f"{file}: components[{positions[component.name]}] and components[{index}] "
                f"are both named {component.name!r}; rename one"
            )
    edges = [(component.name, needed) for component in components for needed in component.depends_on]
    for name, needed in edges:
        if needed == name:
            raise Error(f"{file}: component {name} depends on itself; remove that from its dependsOn")
        if needed not in positions:
            raise Error(f"{file}: component {name} depends on the unknown {needed!r}; {suggestion(needed, positions)}")
    try:
        graphlib.TopologicalSorter({component.name: component.depends_on for component in components}).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise Error(f"{file}: dependsOn forms a cycle: {cycle}; remove one of these dependencies") from None
    for name, needed in edges:
        if positions[needed] > positions[name]:
            raise Error(f"{file}: component {name} depends on {needed}, which comes later; move {needed} above it")
