"""One pass over one parent: render, roll out, prune, fire handlers, report. It depends on current state alone."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from kubectl_jsonnet.controller import departure, migration, reporting
from kubectl_jsonnet.controller.handlers import fire_due
from kubectl_jsonnet.controller.parent import Parent, Superseded
from kubectl_jsonnet.kubectl.errors import Unreachable
from kubectl_jsonnet.kubectl.store import version_of
from kubectl_jsonnet.model import names
from kubectl_jsonnet.model.errors import Error, RenderError, UnstableError, summarize
from kubectl_jsonnet.model.objects import Obj, Ref, annotation, digest, finalizers, is_terminating, merged
from kubectl_jsonnet.model.status import Verdict
from kubectl_jsonnet.rollout.binding import Bound, bind
from kubectl_jsonnet.rollout.rollout import Progress, Rollout

_LONGEST_BACKOFF = 30
# The same inputs mostly fail the same way, and new ones get a pass at once.
_LONGEST_RENDER_BACKOFF = 600
_POLL_SECONDS = 1
_SPINNING = (
    "the template keeps changing its output in response to our own writes, so it is backing off; "
    "make its status, patch and children settle once they are in place"
)


class Outcome(NamedTuple):
    """`unfinished` means that there is more to do without anything being mended: `--once` waits for it."""

    verdict: Verdict | None = None
    wake_in: float | None = None
    unfinished: bool = False
    # The template's own status, where it was rendered.
    extra: Obj | None = None
    retry: bool = False


async def reconcile(parent: Parent, shared_verdict: Callable[[Parent, Verdict], Verdict]) -> Outcome:
    """`shared_verdict` takes other watches of the same resource into account, since there is only one `Ready`."""
    state = parent.state
    if migration.is_legacy(parent) and not parent.conduct.migrate and not _is_ours_to_finalize(parent):
        verdict = Verdict("False", "NotMigrated", migration.ADVICE)
        await reporting.announce(parent, verdict, post_event=False)
        return Outcome(verdict)
    reachable = True
    try:
        outcome = await _pass(parent)
    except Error as error:
        reachable = not isinstance(error, Unreachable)
        outcome = Outcome(reporting.failure(parent, [error]), retry=True)
    finally:
        wrote_children = bool(parent.deeds)
        reporting.log_deeds(parent)
    wake_in = [outcome.wake_in]
    if outcome.verdict:
        await reporting.announce(parent, outcome.verdict, post_event=reachable)
        if parent.writes_status and reachable:
            try:
                wake_in.append(
                    await reporting.write_status(parent, shared_verdict(parent, outcome.verdict), outcome.extra)
                )
            except Error as error:
                outcome = Outcome(reporting.failure(parent, [Error(f"cannot write the status: {error}")]), retry=True)
                parent.say(logging.WARNING, parent.safe(f"cannot write the status: {error}"))
    state.own_version = version_of(parent.object)
    state.failures = state.failures + 1 if outcome.retry else 0
    if outcome.retry:
        is_render = outcome.verdict and outcome.verdict.reason == RenderError.reason
        wake_in.append(
            min(2.0 ** min(state.failures - 1, 10), _LONGEST_RENDER_BACKOFF if is_render else _LONGEST_BACKOFF)
        )
    elif outcome.extra is not None and _hears_its_echo(parent, wrote_children or parent.wrote_itself):
        return outcome._replace(wake_in=state.echoes.delay, unfinished=not (outcome.verdict and outcome.verdict.failed))
    return outcome._replace(wake_in=min((delay for delay in wake_in if delay is not None), default=None))


def is_paused(parent: Obj) -> bool:
    return (annotation(parent, names.PAUSED) or "").lower() == "true"


def _is_ours_to_finalize(parent: Parent) -> bool:
    return is_terminating(parent.object) and parent.watched.finalizer in finalizers(parent.object)


def _hears_its_echo(parent: Parent, wrote: bool) -> bool:
    """True if our writes changed something that the template reads, so that it has to be rendered again."""
    echoes = parent.state.echoes
    if parent.state.basis == parent.basis() or not wrote:
        echoes.reset()
        return parent.state.basis != parent.basis()
    echoes.hit(time.monotonic())
    return True


async def _pass(parent: Parent) -> Outcome:
    migrating = parent.conduct.migrate and migration.is_legacy(parent)
    if is_terminating(parent.object):
        return await _terminate(parent, migrating)
    if is_paused(parent.object):
        return Outcome(reporting.PAUSED)
    if parent.program.watch.handlers("ondelete"):
        await parent.set_finalizer(True)
    if wait := _echo_backoff(parent):
        return Outcome(reporting.failure(parent, [UnstableError(_SPINNING)]), wait)
    if migrating:
        await migration.begin_migration(parent)

    bound = await rendered(parent)
    if any(departure.is_unreachable(want.mark) for want in bound.wants.values() if want.action != "delete"):
        await parent.set_finalizer(True)
        await parent.remember(witness=True)
    rollout = Rollout(parent.cluster, parent.watched.children, parent.owner, parent.state.memory, parent.policy, bound)
    progress = await rollout.advance()
    kept: list[Ref] = []
    retry = bool(progress.tolerated) or any(
        error.reason not in ("ChildFailed", "DeadlineExceeded") for error in progress.errors
    )
    try:
        await _store_progress(parent)
        if progress.applied and not retry:
            kept = await _prune(parent, rollout, bound, progress)
        if progress.applied:
            await _after_applying(parent, bound, migrating)
    except Error as error:
        progress.errors.append(error)
        retry = True
    if parent.state.echoes.engaged and (parent.deeds or _changes_its_status(parent, bound)):
        progress.errors.append(UnstableError(_SPINNING))
    verdict = reporting.judge(parent, progress, kept)
    wake_in = _POLL_SECONDS if progress.must_poll and progress.waits else progress.wake_in
    # A stage that becomes unready after the whole rollout is over has no deadline, and is nothing to wait for.
    unfinished = (
        bool(progress.waits)
        and not verdict.failed
        and (not progress.applied or any(parent.state.memory.stages.values()))
    )
    return Outcome(verdict, wake_in, unfinished, bound.plan.status or {}, retry)


async def _terminate(parent: Parent, migrating: bool) -> Outcome:
    if migrating:
        # controller.sh would have deleted the children, so they become ours for that alone.
        await migration.begin_migration(parent)
        await migration.claim_children(parent, await rendered(parent))
    waits_for = await departure.finalize(parent, owed=migrating)
    if waits_for:
        return Outcome(Verdict("False", "Progressing", waits_for), _POLL_SECONDS, unfinished=True)
    if migrating:
        await migration.end_migration(parent, None)
    return Outcome()


def _echo_backoff(parent: Parent) -> float:
    """Only an unbroken run of our own echoes backs off; any change from outside ends it."""
    state = parent.state
    if state.basis:
        basis = parent.basis()
        edited = state.own_version != version_of(parent.object)
        if edited or (basis.program, basis.related) != (state.basis.program, state.basis.related):
            state.echoes.reset()
    return state.echoes.remaining(time.monotonic())


async def rendered(parent: Parent) -> Bound:
    """The parent's plan. It is rendered again when something it asked for has changed, and only then."""
    state, memory = parent.state, parent.state.memory
    parent.recall()
    await parent.await_lookups()
    if state.bound is None or state.basis != parent.basis():
        state.bound = state.read = None
        state.basis = basis = parent.basis()
        plan, read = await parent.render()
        try:
            state.bound = await bind(plan, parent.owner, parent.cluster.discovery)
        except Error as error:
            raise error if type(error) is not Error else RenderError(str(error)) from None
        state.read, state.basis = read, basis._replace(related=tuple(each for each in basis.related if each[0] in read))
    elif state.bound.unknown:
        state.bound = await bind(state.bound.plan, parent.owner, parent.cluster.discovery)
    else:
        return state.bound
    digest_now = state.bound.digest if _has_waits(state.bound) else ""
    if memory.plan_digest != digest_now:
        memory.plan_digest, memory.stages, memory.values = digest_now, {}, {}
    return state.bound


def _changes_its_status(parent: Parent, bound: Bound) -> bool:
    status = parent.object.get("status") or {}
    return parent.writes_status and merged(status, bound.plan.status or {}) != status


def _has_waits(bound: Bound) -> bool:
    return any(stage.awaits or stage.until for stage in bound.plan.stages)


async def _store_progress(parent: Parent) -> None:
    memory = parent.state.memory
    stages = dict(memory.stages) if memory.plan_digest else {}
    await parent.remember(jobs=dict(memory.jobs), plan=memory.plan_digest, stages=stages)


async def _prune(parent: Parent, rollout: Rollout, bound: Bound, progress: Progress) -> list[Ref]:
    """Returns the data that is kept although it left the output."""
    state, known = parent.state, set(parent.state.memory.seen)
    pruning = await rollout.prune(parent.evidence())
    await parent.remember(held=parent.owner.template if pruning.held_as_empty else "")
    state.settled, state.settled_config = state.basis, parent.owner.config
    if bound.wants:
        state.fruitful_template = parent.owner.template
    if pruning.error:
        progress.errors.append(pruning.error)
    if pruning.kept and (state.verdict is None or known.intersection(pruning.kept)):
        message = f"kept, though no longer rendered: {summarize([str(ref) for ref in pruning.kept], 10)}"
        await parent.announce("Kept", message, warning=False, event=bool(known.intersection(pruning.kept)))
    if parent.watched.finalizer in finalizers(parent.object) and not parent.program.watch.handlers("ondelete"):
        marks = (mark for ref, mark in parent.watched.children.owned(parent.owner).items() if ref not in pruning.delete)
        wanted = (want.mark for want in bound.wants.values() if want.action != "delete")
        await parent.set_finalizer(any(map(departure.is_unreachable, (*wanted, *marks))))
    return pruning.kept


async def _after_applying(parent: Parent, bound: Bound, migrating: bool) -> None:
    if migrating:
        await migration.end_migration(parent, bound)
    patch, before = bound.plan.patch, version_of(parent.object)
    if patch and merged(parent.object, patch) != parent.object and parent.state.futile_patch != (digest(patch), before):
        await parent.patch(patch)
        if version_of(parent.object) != before:
            parent.say(logging.INFO, "patched by its template")
            parent.state.echoes.hit(time.monotonic())
            # The rest of this pass would describe the parent as it was.
            if not parent.state.echoes.engaged:
                raise Superseded
            raise UnstableError(_SPINNING)
        parent.state.futile_patch = digest(patch), before
    await fire_due(parent)
