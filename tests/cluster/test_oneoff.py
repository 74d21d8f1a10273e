"""`apply`, `delete` and `diff PATH`, on templates, playbooks and packages."""

import signal

from tests.support.cluster import names
from tests.support.command import until, write
from tests.support.terminal import on_terminal

LISTED = "function(spec) [t.cm(name, { v: std.get(spec, 'v', 'a') }) for name in spec.maps]"
STAGED = "[t.cm('first'), t.job('job'), t.cm('second') + t.with('stage', '1'), t.claim('data')]"


def maps(lab):
    return [name for name in names(lab.list("configmap")) if not name.startswith("kubectl-jsonnet-")]


def test_apply_prunes_only_with_a_name_and_only_its_own(lab):
    lab.operator(LISTED)
    assert "configmap/a created" in lab.run("apply", "app", "--spec={maps: [a, b]}").stdout
    assert "configmap/a unchanged" in lab.run("apply", "app", "--spec={maps: [a]}").stdout
    lab.run("apply", "app", "--name=one", "--spec={maps: [c, d]}")
    assert "belongs to" in lab.run("apply", "app", "--spec={maps: [c]}", code=1).stderr
    output = lab.run("apply", "app", "--name=one", "--spec={maps: [c], v: b}").stdout
    assert "configmap/c configured" in output and "configmap/d pruned" in output and maps(lab) == ["a", "b", "c"]
    lab.run("delete", "app", "--name=one", "--spec={maps: []}")
    assert names(lab.list("configmap")) == ["a", "b"]


def test_an_emptied_template_is_held(lab):
    lab.operator("t.cm('a')")
    lab.run("apply", "app", "--name=one")
    lab.template("[]")
    assert "--allow-empty" in lab.run("apply", "app", "--name=one", code=1).stderr and maps(lab) == ["a"]
    lab.run("apply", "app", "--name=one", "--allow-empty")
    assert maps(lab) == []


def test_others_objects_are_neither_overwritten_nor_deleted(lab):
    lab.operator("t.cm('a', { v: 'ours' })")
    lab.config_map("a", {"v": "theirs"})
    assert "adopt" in lab.run("apply", "app", code=1).stderr
    lab.run("delete", "app")
    assert lab.data("a") == {"v": "theirs"}
    lab.run("apply", "app", "--adopt")
    assert lab.data("a") == {"v": "ours"}


def test_dry_runs_and_diff_write_nothing_and_diff_is_empty_after_apply(lab):
    lab.operator(LISTED)
    first, second = (("app", "--name=one", f"--spec={spec}") for spec in ("{maps: [a, b]}", "{maps: [a], v: b}"))
    assert "configmap/a created (dry run)" in lab.run("apply", *first, "--dry-run").stdout
    assert "create ConfigMap" in lab.run("diff", *first, code=1).stdout and lab.writes() == []
    lab.run("apply", *first)
    before = lab.writes()
    assert lab.run("diff", *first).stdout == ""
    output = lab.run("diff", *second, code=1).stdout
    assert '- .data.v: "a"' in output and '+ .data.v: "b"' in output and "prune ConfigMap" in output
    assert "configmap/b deleted (dry run)" in lab.run("delete", *first, "--dry-run").stdout and lab.writes() == before


def test_an_interrupted_apply_is_simply_run_again_and_delete_goes_backwards(lab):
    lab.operator(STAGED)
    assert "stage 0 is not ready after 1 s" in lab.run("apply", "app", "--timeout=1s", code=1).stderr
    interrupted = lab.spawn("apply", "app").says("stage 0 waits for Job")
    interrupted.process.send_signal(signal.SIGINT)
    assert interrupted.process.wait(10) == 130 and maps(lab) == ["first"]
    resumed = lab.spawn("apply", "app").says("stage 0 waits for Job")
    lab.finish_job("job")
    assert resumed.process.wait(30) == 0 and maps(lab) == ["first", "second"]
    lines = [line.partition(" (")[0] for line in lab.run("delete", "app").stdout.splitlines()]
    assert lines == [
        "configmap/second deleted",
        "job.batch/job deleted",
        "configmap/first deleted",
        "persistentvolumeclaim/data kept",
    ]


def test_wait_covers_the_last_stage_and_a_terminal_shows_live_progress(lab):
    lab.operator("t.deployment('app')")
    code, screen = on_terminal("apply", "app", "--wait", "--timeout=1s", cwd=lab.folder, env=lab.env)
    assert code == 1 and "\r\x1b[K[" in screen and "waits for Deployment" in screen
    lab.make_ready("deployment", "app")
    lab.run("apply", "app", "--wait")


def test_an_unknown_kind_is_refused_before_the_first_write(lab):
    lab.operator("[t.cm('a'), t.object('apps/v1beta1', 'Deployment', 'd')]")
    assert "it has Deployment in apps/v1" in lab.run("apply", "app", code=1).stderr and lab.writes() == []


def test_a_named_apply_can_create_its_own_namespace(lab):
    home = f"{lab.namespace}-new"
    lab.operator(f"function(spec) [t.object('v1', 'Namespace', '{home}')] + [t.cm(name) for name in spec.maps]")
    for listed in ("[a, b]", "[a]"):
        lab.run("apply", "app", "-n", home, "--name=one", f"--spec={{maps: {listed}}}")
    assert lab.get("configmap", "a", home) and not lab.get("configmap", "b", home)


def playbook(lab, *components, **fields):
    head = {"apiVersion": "kustomizeplaybook.world-direct.at/v1beta1", "kind": "KustomizationPlaybook"}
    write(lab.folder, {"book/kustomizationplaybook.yaml": head | {"components": components, **fields}})


def component(name, **fields):
    generator = {"name": name, "literals": ["v=a"], "options": {"disableNameSuffixHash": True}}
    return {"name": name, "kustomization": {"configMapGenerator": [generator]}, **fields}


def value_of(name, key):
    return {
        "objectValue": {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "goTemplate": f"{{{{.data.{key}}}}}"}
    }


def switch(name):
    return [{"compare": {"value": value_of(name, "on"), "with": {"scalarValue": True}}, "message": f"{name} is on"}]


def test_prerequisites_and_known_node_stop_a_playbook_before_any_write(lab):
    playbook(lab, component("a"), prerequisites=switch("gate"))
    assert "gate is on" in lab.run("apply", "book", code=1).stderr
    lab.config_map("gate", {"on": "true"})
    for command in ("apply", "delete"):
        assert "elsewhere" in lab.run(command, "book", "--knownNode=elsewhere", code=1).stderr
    assert lab.writes() == []
    lab.run("apply", "book")
    assert lab.data("a") == {"v": "a"}


def test_a_skipped_component_is_not_pruned_and_its_dependents_are_warned(lab):
    playbook(lab, component("a", applyConditions=switch("gate")), component("b", dependsOn=[{"name": "a"}]))
    lab.config_map("gate", {"on": "true"})
    lab.run("apply", "book", "--name=book")
    lab.delete("configmap", "gate")
    lab.patch("configmap", "a", {"data": {"v": "edited"}})
    assert "b depends on a, which was skipped" in lab.run("apply", "book", "--name=book").stderr
    assert lab.data("a") == {"v": "edited"} and lab.run("diff", "book", "--name=book").stdout == ""


def test_missing_fields_are_not_equal_and_parallel_follows_depends_on_alone(lab):
    same = [{"compare": {"value": value_of("gate", "left"), "with": value_of("gate", "right")}}]
    playbook(
        lab,
        {"name": "wait", "readinessConditions": same},
        component("free"),
        component("last", dependsOn=[{"name": "wait"}]),
    )
    lab.config_map("gate", {"other": "key"})
    lab.run("apply", "book", "--timeout=1s", code=1)
    assert maps(lab) == ["gate"]
    parallel = lab.spawn("apply", "book", "--parallel").says("wait waits for")
    assert maps(lab) == ["free", "gate"]
    lab.patch("configmap", "gate", {"data": {"left": "1", "right": "1"}})
    assert parallel.process.wait(30) == 0 and lab.data("last")


PACKAGE = {
    "app/manifest.yaml": """
        package: {name: test/app, version: 1.0.0}
        variables: {greeting: hello}
        shards: [{name: one}]
        resources: [{file: map.yaml, name: map, sharded: true}]
    """,
    "app/templates/map.yaml": """
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: ignored}
        data:
          greeting: {{ greeting | json }}
          token: "{{ 16 | rand_alphanum }}"
    """,
}


def test_a_packages_random_values_survive_a_second_apply(lab):
    write(lab.folder, PACKAGE)
    lab.run("apply", "app")
    token = lab.data("map-one")["token"]
    assert lab.run("diff", "app").stdout == ""
    assert token not in lab.run("diff", "app", "-x", "greeting=hi", code=1).stdout
    lab.run("apply", "app", "-x", "greeting=hi")
    assert lab.data("map-one") == {"greeting": "hi", "token": token}


def test_a_package_is_an_operator_whose_spec_stays_data(lab):
    write(lab.folder, PACKAGE)
    lab.watches()
    lab.thing("x", {"variables": {"greeting": "{{ 7 * 7 }}"}, "shards": 2})
    operator = lab.watch()
    lab.reaches("x")
    first = lab.data("map-1")
    operator.stop()
    lab.watch()
    lab.edit("x", shards=1)
    until(lambda: maps(lab) == ["map-1"])
    assert lab.data("map-1") == first and first["greeting"] == "{{ 7 * 7 }}"
