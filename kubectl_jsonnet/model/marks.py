"""Ownership: the mark that says whose an object is, and when to believe it."""

import json
from typing import Literal, NamedTuple

from kubectl_jsonnet.model import names
from kubectl_jsonnet.model.objects import Obj, Ref, annotation, dig

Relation = Literal["ours", "inherited", "free", "controlled"]


class Owner(NamedTuple):
    """A parent under a watch, or a named one-off apply, which has no `reference` for garbage collection."""

    id: str
    uid: str
    namespace: str
    name: str
    reference: Obj | None = None
    cross_namespace: bool = False
    adopt: bool = False
    # Where the objects of a cluster-scoped parent go if they name no namespace.
    fallback_namespace: str = ""
    # Copied into the marks; see Mark.
    template: str = ""
    config: str = ""
    match: str = ""
    event: str = ""

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def default_namespace(self) -> str:
        return self.namespace or self.fallback_namespace

    @property
    def label(self) -> str:
        return names.HANDLER_OF if self.event else names.CHILD_OF


class Mark(NamedTuple):
    """The annotation on everything we apply. docs/stored-state.md explains each field."""

    id: str
    parent: str
    uid: str
    on: str
    hash: str = ""
    ref: bool = False
    keep: bool = False
    template: str = ""
    config: str = ""
    match: str = ""
    event: str = ""
    replicas: int | None = None

    def text(self) -> str:
        defaults = self._field_defaults
        given = {key: value for key, value in zip(self._fields, self, strict=True) if value != defaults.get(key)}
        return json.dumps({"v": names.FORMAT_VERSION, **given}, separators=(",", ":"))


def claimed_mark(obj: Obj) -> Mark | None:
    """The mark that an object shows, whoever wrote it."""
    try:
        fields = json.loads(annotation(obj, names.MARK) or "")
        mark = Mark(**{key: fields[key] for key in Mark._fields if key in fields})
    except (ValueError, TypeError, RecursionError):
        return None
    return mark if all(isinstance(text, str) for text in mark[:5]) else None


def mark_of(obj: Obj) -> Mark | None:
    """The object's mark, if we wrote it there. A copy names another object, or belongs to another field manager."""
    mark = claimed_mark(obj)
    if mark is None or mark.on != Ref.of(obj).path:
        return None
    entries = obj["metadata"].get("managedFields")
    # The server tracks no managers for an object that has none, so there our patch leaves no trace.
    written_by_us = not entries or any(
        entry.get("manager") == names.FIELD_MANAGER
        and dig(entry, "fieldsV1", "f:metadata", "f:annotations", "f:" + names.MARK) is not None
        for entry in entries
    )
    return mark if written_by_us else None


def references(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("ownerReferences") or []


def controller_of(obj: Obj) -> Obj | None:
    return next((reference for reference in references(obj) if reference.get("controller")), None)


def relation(obj: Obj, mark: Mark | None, owner: Owner) -> Relation:
    """How a live object, with its `mark_of`, stands to an owner."""
    controller = controller_of(obj)
    if controller and controller.get("uid") != owner.uid:
        return "controlled"
    if mark is None:
        applied_by_us = any(e.get("manager") == names.FIELD_MANAGER for e in obj["metadata"].get("managedFields") or [])
        return "ours" if controller and applied_by_us and not owner.event else "free"
    if mark.id == owner.id and bool(mark.event) == bool(owner.event):
        # Handler objects outlive their parent, so one with a fixed name belongs to the whole watch.
        if mark.uid == owner.uid or owner.event:
            return "ours"
        if mark.parent == owner.path and not mark.ref:
            return "inherited"
    orphaned = mark.ref and not controller
    return "free" if orphaned else "controlled"


def without_bookkeeping(obj: Obj) -> Obj:
    """An object as templates and diffs see it."""
    metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
    ours = (names.MARK, names.CHILD_OF, names.HANDLER_OF, names.LAST_APPLIED)
    for field in ("annotations", "labels"):
        if given := {key: value for key, value in (metadata.pop(field, None) or {}).items() if key not in ours}:
            metadata[field] = given
    if others := [name for name in metadata.pop("finalizers", None) or [] if not name.startswith(names.PREFIX)]:
        metadata["finalizers"] = others
    return obj | {"metadata": metadata}
