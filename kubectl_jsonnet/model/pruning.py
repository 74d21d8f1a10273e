"""Which children that left the output may be deleted."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from kubectl_jsonnet.model.errors import HeldError, summarize
from kubectl_jsonnet.model.marks import Mark, Owner
from kubectl_jsonnet.model.objects import Ref
from kubectl_jsonnet.model.plan import kind_rank


class Evidence(NamedTuple):
    """What is known about why the output changed."""

    # The parent, or something else that the template reads, changed since the children were last complete.
    inputs_changed: bool = False
    allow_empty: bool = False
    # The template under which an empty output was held, and the last one that yielded objects.
    held_template: str = ""
    fruitful_template: str = ""
    # The children that were rendered under the present watches file.
    rendered: Collection[Ref] = ()


class Pruning(NamedTuple):
    delete: list[Ref]
    kept: list[Ref]
    held: list[Ref]
    held_as_empty: bool = False

    @property
    def why_held(self) -> str:
        if self.held_as_empty:
            return (
                "the edited template renders nothing; mend it, or allow this with `allowEmpty` (apply: --allow-empty)"
            )
        return "an edit of the watches file prunes nothing; delete it yourself, or it goes with the next spec change"

    @property
    def error(self) -> HeldError | None:
        listed = summarize([str(ref) for ref in self.held])
        return HeldError(f"pruning is held ({listed}): {self.why_held}") if self.held else None


def in_removal_order(refs: Collection[Ref]) -> list[Ref]:
    return sorted(refs, key=lambda ref: (-kind_rank(ref.kind), ref))


def plan_pruning(children: Mapping[Ref, Mark], output: Collection[Ref], owner: Owner, evidence: Evidence) -> Pruning:
    left = in_removal_order([ref for ref in children if ref not in output])
    kept = [ref for ref in left if children[ref].keep]
    rest = [ref for ref in left if not children[ref].keep]
    if rest and not output and _emptied_by_template([children[ref] for ref in rest], owner, evidence):
        return Pruning([], kept, rest, held_as_empty=True)
    spared = {
        ref
        for ref in rest
        if children[ref].config != owner.config and ref not in evidence.rendered and not evidence.inputs_changed
    }
    return Pruning([ref for ref in rest if ref not in spared], kept, [ref for ref in rest if ref in spared])


def _emptied_by_template(marks: list[Mark], owner: Owner, evidence: Evidence) -> bool:
    if evidence.allow_empty:
        return False
    if evidence.held_template == owner.template:
        return True
    has_yielded = owner.template in (evidence.fruitful_template, *(mark.template for mark in marks))
    return not has_yielded and not evidence.inputs_changed
