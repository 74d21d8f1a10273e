"""Ordered rollouts under `watch`: the stage annotation and Locutus's `rollout`."""

import json

import pytest

from tests.support.command import until, write
from tests.support.operator import HANDLERS, PREAMBLE

STAGED = """
function(spec) [
  t.cm('app', { v: spec.v }) + t.with('stage', '10'),
  t.job('migrate', spec.v) + t.with('stage', '2') + t.with('update', 'recreate'),
  t.deployment('db'),
  if spec.v == 'a' then t.cm('old'),
]
"""


def roll_out_then_lose_the_database(lab):
    lab.operator(STAGED)
    lab.thing("x")
    operator = lab.watch()
    lab.make_ready("deployment", "db")
    lab.finish_job("migrate")
    lab.reaches("x")
    operator.stop()
    lab.patch("deployment", "db", {"status": {"readyReplicas": 0, "availableReplicas": 0}}, subresource="/status")


def locutus(*groups):
    objects = (
        "{ db: t.deployment('db'), job: t.job('job'), a: t.cm('a', config.spec), b: t.cm('b'), bad: t.cm('Bad_') }"
    )
    rollout = {"apiVersion": "workflow.kubernetes.io/v1alpha1", "kind": "Rollout", "spec": {"groups": groups}}
    code = f"local config = import 'generic-operator/config'; {{ objects: {objects}, rollout: {json.dumps(rollout)} }}"
    return {"app/main.jsonnet": PREAMBLE + code}


def step(name, action="CreateOrUpdate", **fields):
    return {"object": name, "action": action, **fields}


def use(lab, files):
    lab.operator(None)
    write(lab.folder, files)
    lab.thing("x")


def test_stages_wait_for_readiness_survive_a_restart_and_prune_last(lab):
    lab.operator(STAGED, HANDLERS)
    lab.thing("x")
    operator = lab.watch()
    assert lab.reaches("x", "Progressing") == f"stage 0 waits for Deployment {lab.namespace}/db"
    assert lab.list("job") == []
    lab.make_ready("deployment", "db")
    until(lambda: "stage 2 waits for Job" in lab.reaches("x", "Progressing"))
    operator.stop()
    before = lab.writes()
    operator = lab.watch(listen=True)
    until(lambda: operator.metric("controller_runtime_reconcile_total"))
    assert lab.writes() == before and lab.data("app") is None
    lab.finish_job("migrate")
    lab.reaches("x")
    lab.edit("x", v="b")
    assert "stage 2" in lab.reaches("x", "Progressing")
    assert (lab.data("app"), bool(lab.get("configmap", "old")), lab.hooks("onchange")) == ({"v": "a"}, True, [])
    lab.finish_job("migrate")
    lab.reaches("x")
    assert (lab.data("app"), lab.get("configmap", "old"), lab.hooks("onchange")) == ({"v": "b"}, None, ["b"])


def test_a_closed_stage_is_still_repaired(lab):
    roll_out_then_lose_the_database(lab)
    lab.delete("configmap", "app")
    lab.watch()
    lab.holds("app", {"v": "a"})
    lab.edit("x", v="b")
    lab.reaches("x", "Progressing")
    lab.patch("configmap", "app", {"data": {"v": "edited"}})
    lab.holds("app", {"v": "a"})


def test_a_stage_fails_after_its_deadline_and_still_goes_on_later(lab):
    lab.operator("[t.deployment('db') + t.with('timeout', '1s'), t.cm('app') + t.with('stage', '1')]")
    lab.thing("x")
    lab.once(code=1)
    assert "Deployment" in lab.reaches("x", "DeadlineExceeded")
    lab.watch()
    lab.make_ready("deployment", "db")
    lab.reaches("x")


def test_a_failed_job_stops_the_rollout(lab):
    lab.operator(STAGED)
    lab.thing("x")
    once = lab.spawn("watch", "--once")
    lab.make_ready("deployment", "db")
    lab.finish_job("migrate", "Failed")
    assert once.process.wait(30) == 1 and "migrate" in lab.reaches("x", "ChildFailed") and lab.data("app") is None


def test_once_waits_between_stages_but_not_for_a_claim_or_the_last_stage(lab):
    lab.operator("[t.claim('data'), t.job('job'), t.deployment('app') + t.with('stage', '1')]")
    lab.thing("x")
    once = lab.spawn("watch", "--once")
    lab.finish_job("job")
    assert once.process.wait(30) == 0 and lab.get("deployment", "app")


EXPECTED = [
    {"name": "seen", "path": "{.metadata.generation}", "value": {"path": "{.status.observedGeneration}"}},
    {"name": "ready", "path": "{.status.readyReplicas}", "default": 0, "value": {"static": 1.0}},
    {"path": '{.status.conditions[?(@.type=="Available")].status}', "value": {"static": "True"}},
    {"path": "{.status.unavailableReplicas}", "default": 0, "value": {}},
]


@pytest.mark.parametrize("comparisons", [EXPECTED, {"expectedValues": EXPECTED, "pollInterval": "1s"}])
def test_a_locutus_step_waits_for_its_field_comparisons(lab, comparisons):
    use(lab, locutus({"name": "all", "steps": [step("db", success=[{"fieldComparisons": comparisons}]), step("a")]}))
    lab.watch()
    assert "(seen)" in lab.reaches("x", "Progressing") and lab.data("a") is None
    lab.make_ready("deployment", "db")
    lab.reaches("x")
    assert lab.data("a") == {"v": "a"} and lab.get("configmap", "b") is None, "no step names b"


@pytest.mark.parametrize(("limit", "words"), [("timeout", "not ready after 1 s"), ("progressTimeout", "no progress")])
def test_field_comparisons_time_out(lab, limit, words):
    use(
        lab, locutus({"steps": [step("db", success=[{"fieldComparisons": {"expectedValues": EXPECTED, limit: "1s"}}])]})
    )
    lab.once(code=1)
    assert words in lab.reaches("x", "DeadlineExceeded")


def test_groups_wait_for_jobs_and_continue_on_error_holds_in_parallel_groups(lab):
    use(
        lab,
        locutus({"parallel": True, "steps": [step("bad", continueOnError=True), step("job")]}, {"steps": [step("a")]}),
    )
    lab.watch()
    assert "Job" in lab.reaches("x", "Progressing") and lab.data("a") is None
    lab.finish_job("job")
    assert "tolerated" in lab.reaches("x") and lab.data("a")


def test_a_failed_step_stops_its_group(lab):
    use(lab, locutus({"steps": [step("bad"), step("a")]}))
    lab.once(code=1)
    assert lab.data("a") is None


def test_create_if_not_exist_and_delete_if_exist(lab):
    lab.config_map("b", {"v": "theirs"})
    use(lab, locutus({"steps": [step("a", "CreateIfNotExist"), step("b", "CreateIfNotExist")]}))
    lab.once()
    lab.edit("x", v="b")
    lab.once()
    assert (lab.data("a"), lab.data("b")) == ({"v": "a"}, {"v": "theirs"})
    write(
        lab.folder,
        locutus({"steps": [step("a", "DeleteIfExist"), step("job", "DeleteIfExist"), step("b", "DeleteIfExist")]}),
    )
    lab.once(code=1)
    assert (lab.data("a"), lab.data("b")) == (None, {"v": "theirs"}) and lab.reaches("x", "Conflict")


def test_once_does_not_wait_for_a_stage_that_became_unready_after_the_rollout(lab):
    roll_out_then_lose_the_database(lab)
    lab.once("--timeout=1s")
    assert "Deployment" in lab.reaches("x", "Progressing")
