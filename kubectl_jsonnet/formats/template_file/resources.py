"""The entries of `spec.resources`: `when`, `forEach`, and the order that `id` and `depends` give."""

import graphlib
import re
from typing import Any, NamedTuple

from kubectl_jsonnet.formats.output import find_steps
from kubectl_jsonnet.formats.template_file.expressions import Field, Text, compiled, evaluated, refusal, scalar_text
from kubectl_jsonnet.formats.template_file.field_types import with_field_types
from kubectl_jsonnet.model import names
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import Shape, expect, expect_fields, suggestion, type_name
from kubectl_jsonnet.model.objects import CRD, NAMESPACE, Obj, annotation, kind_of
from kubectl_jsonnet.model.plan import Stage, Step, stages_by_annotation

_DIRECTIVES: dict[str, Shape] = {"when": (str, bool, int), "forEach": str, "id": str, "depends": list}
_TRUE = ("true", "True", "TRUE", "t", "T", "1")
_FALSE = ("false", "False", "FALSE", "f", "F", "0", "")


class Resource(NamedTuple):
    """`body` and `when` are compiled values."""

    where: str
    body: Obj
    when: Any
    for_each: Field | None
    id: str
    depends: tuple[str, ...]

    def steps(self, source: Obj) -> list[Step]:
        if not _truth(evaluated(self.when, source), f"{self.where}.when"):
            return []
        if self.for_each is None:
            return self._render(source, self.where)
        items = self.for_each.read(source)
        if isinstance(items, dict):
            items = [{"key": key, "value": items[key]} for key in sorted(items)]
        elif items is not None and not isinstance(items, list):
            raise Error(f"{self.where}.forEach: {self.for_each} is {type_name(items)}; make it a list or an object")
        return [
            step
            for index, item in enumerate(items or [])
            for step in self._render(source | {"each": item}, f"{self.where}(item {index})")
        ]

    def _render(self, scope: Obj, where: str) -> list[Step]:
        return find_steps(with_field_types(evaluated(self.body, scope), where), where)


def read_resources(entries: list[Any], where: str) -> list[Resource]:
    """In file order, except that each comes after those it depends on."""
    resources = [_resource(entry, f"{where}[{index}]") for index, entry in enumerate(entries)]
    by_id: dict[str, Resource] = {}
    for resource in resources:
        if resource.id and by_id.setdefault(resource.id, resource) is not resource:
            raise Error(
                f"{resource.where}.id: {resource.id!r} is also the id of {by_id[resource.id].where}; rename one"
            )
    for resource in resources:
        for needed in resource.depends:
            if needed not in by_id:
                raise Error(f"{resource.where}.depends: no resource has the id {needed!r}; {suggestion(needed, by_id)}")
    depths: dict[str, int] = {}

    def depth(resource: Resource) -> int:
        return max((depths[needed] + 1 for needed in resource.depends), default=0)

    try:
        for name in graphlib.TopologicalSorter({name: each.depends for name, each in by_id.items()}).static_order():
            depths[name] = depth(by_id[name])
    except graphlib.CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise Error(f"{where}: `depends` forms a cycle: {cycle}; remove one of these dependencies") from None
    return sorted(resources, key=depth)


def stages_by_depends(rendered: list[tuple[Resource, list[Step]]]) -> tuple[Stage, ...]:
    """A stage per resource, so that each waits for what it names and for nothing that merely stands above it."""
    # Only Namespaces and CRDs are needed by objects that do not say so.
    foundations = [entry for entry in rendered if _is_foundation(*entry)]
    ordered = foundations + [entry for entry in rendered if not _is_foundation(*entry)]
    positions = {resource.id: position for position, (resource, _) in enumerate(ordered)}
    awaited = {needed for resource, _ in ordered for needed in resource.depends}
    stages = []
    for position, (resource, steps) in enumerate(ordered):
        if any(annotation(step.object, names.STAGE) for step in steps):
            raise Error(f"{resource.where}: {names.STAGE} does not mix with `depends`; order the file by one of them")
        after = {*range(min(position, len(foundations))), *(positions[needed] for needed in resource.depends)}
        (stage,) = stages_by_annotation(steps) or (Stage(""),)
        awaits = (position,) if resource.id in awaited else ()
        stages.append(stage._replace(name=resource.id or resource.where, after=tuple(sorted(after)), awaits=awaits))
    return tuple(stages)


def _is_foundation(resource: Resource, steps: list[Step]) -> bool:
    return not resource.depends and any(kind_of(step.object) in (NAMESPACE, CRD) for step in steps)


def _resource(entry: Any, where: str) -> Resource:
    body = {key: value for key, value in expect(entry, dict, where).items() if key not in _DIRECTIVES}
    directives = expect_fields({key: entry.get(key) for key in _DIRECTIVES}, _DIRECTIVES, where)
    for key in ("apiVersion", "kind"):
        if not body.get(key):
            raise Error(f"{where} has no {key}; every Kubernetes object needs apiVersion, kind and metadata.name")
    depends = [expect(each, str, f"{where}.depends[{i}]") for i, each in enumerate(directives.get("depends", []))]
    for name in (directives.get("id", ""), *depends):
        if "{{" in name:
            what = f"{where}: {name} is not supported, since `id` and `depends` take fixed names"
            raise refusal(what, f"the annotation {names.STAGE}")
    return Resource(
        where=where,
        body=compiled(body, where),
        when=_when(directives.get("when", True), f"{where}.when"),
        for_each=_for_each(directives["forEach"], f"{where}.forEach") if "forEach" in directives else None,
        id=directives.get("id", ""),
        depends=tuple(depends),
    )


def _when(given: Any, where: str) -> Any:
    when = compiled(given, where)
    if not isinstance(when, Text):
        return _truth(when, where)
    if any(isinstance(part, Field) and part.keys[:1] == ("each",) for part in when.parts):
        what = f"{where}: .each is not supported here, since `when` is tested before `forEach`"
        raise refusal(what, "[item for item in object.spec.items if item.enabled]")
    return when


def _truth(value: Any, where: str) -> bool:
    """The error leaves the value out, since the source may be a Secret."""
    text = "" if value is None else scalar_text(value).strip()
    if text not in _TRUE + _FALSE:
        raise Error(f"{where} gives {type_name(value)} that is neither true nor false; make it one of these")
    return text in _TRUE


def _for_each(given: str, where: str) -> Field:
    """The braces are optional."""
    path = given.strip()
    text = compiled("{{." + path.lstrip(".") + "}}" if re.fullmatch(r"[\w.-]+", path) else path, where)
    if isinstance(text, Text) and len(text.parts) == 1 and isinstance(field := text.parts[0], Field):
        return field
    raise Error(f'{where}: {given!r} is not one field path; write it like "{{{{.spec.items}}}}"')
