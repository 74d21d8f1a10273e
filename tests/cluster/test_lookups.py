"""Templates that see the cluster: `observed`, `related`, `status`, `patch`, and Template files."""

import pytest

from tests.support.command import until, write
from tests.support.operator import HANDLERS

RENDERS = "kubectl_jsonnet_renders_total"


def test_observed_children_feed_the_status(lab):
    service = "t.object('v1', 'Service', name) + { spec: { ports: [{ port: 80 }] } }"
    lab.operator(
        f"function(name, observed) {{ objects: {service}, "
        "status: if observed == {} then {} else { ip: observed.Service[name].spec.clusterIP } }"
    )
    lab.thing("x")
    lab.once()
    assert lab.get("thing", "x")["status"]["ip"] == lab.get("service", "x")["spec"]["clusterIP"]


def test_a_related_change_renders_just_the_resources_that_read_it(lab):
    other = lab.new_namespace()
    related = {"shared": {"resource": "cm", "selector": "shared"}, "unread": {"resource": "secrets"}}
    template = """function(name, spec, related)
      t.cm(name, if spec.v == 'a' then { seen: std.join(',', [c.data.v for c in related.shared]) } else {})"""
    lab.operator(template, related=related, namespace="*", selector=f"lab={lab.namespace}")
    for name, value in (("z", "2"), ("y", "1")):
        lab.config_map(name, {"v": value}, labels={"shared": ""})
    for name, spec, namespace in (("reader", "a", None), ("bystander", "b", None), ("elsewhere", "a", other)):
        lab.thing(name, {"v": spec}, namespace=namespace, labels={"lab": lab.namespace})
    operator = lab.watch(listen=True)
    lab.holds("reader", {"seen": "1,2"})
    lab.holds("elsewhere", {"seen": ""}, other)
    lab.reaches("bystander")
    assert operator.metric(RENDERS) == 3
    lab.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}})
    lab.patch("thing", "reader", {"metadata": {"labels": {"unread": "too"}}})
    lab.patch("configmap", "z", {"data": {"v": "3"}})
    lab.holds("reader", {"seen": "1,3"})
    lab.delete("configmap", "y")
    lab.holds("reader", {"seen": "3"})
    assert operator.metric(RENDERS) == 5


def test_locutus_runtime_lists_and_handlers_see_related_objects(lab):
    count = "std.toString(std.length(import 'locutus-runtime/peers/list'))"
    lab.operator(
        f"t.cm('x', {{ peers: {count} }})",
        {"oncreate": f"t.hook('x-oncreate', {count})"},
        related={"peers": {"resource": "plains"}},
    )
    lab.thing("x")
    lab.thing("peer", kind="Plain")
    lab.watch()
    lab.fires("oncreate", ["1"])
    lab.thing("another", kind="Plain")
    lab.holds("x", {"peers": "2"})


def test_a_patch_settles_before_oncreate(lab):
    lab.operator(
        "function(spec) { objects: t.cm('x', spec), "
        "patch: { spec: { v: 'defaulted' }, metadata: { labels: { a: 'b' } } } }",
        HANDLERS,
    )
    lab.thing("x")
    lab.once()
    lab.once()
    assert lab.get("thing", "x")["metadata"]["labels"] == {"a": "b"} and lab.data("x") == {"v": "defaulted"}
    assert (lab.hooks("oncreate"), lab.hooks("onchange")) == (["defaulted"], [])


@pytest.mark.parametrize(
    "template",
    [
        "function(spec) { objects: [], patch: { spec: { n: spec.n + 1 } } }",
        "function(object) { objects: [], status: { n: std.get(std.get(object, 'status', {}), 'n', 0) + 1 } }",
        "function(observed) t.cm('x', { v: std.md5(std.toString(observed)) })",
    ],
)
def test_a_template_that_feeds_on_itself_backs_off_and_is_reported(lab, template):
    lab.operator(template)
    lab.thing("x", {"n": 0})
    lab.once(code=1)
    assert lab.reaches("x", "Unstable") and len(lab.writes()) < 60


def test_a_template_that_reads_its_own_status_settles(lab):
    lab.operator(
        "function(object) { objects: [], "
        "status: { n: std.min(3, std.get(std.get(object, 'status', {}), 'n', 0) + 1) } }"
    )
    lab.thing("x")
    lab.once()
    assert lab.get("thing", "x")["status"]["n"] == 3 and lab.reaches("x")


def template_file(lab, source, **spec):
    template = {"apiVersion": "templating.flanksource.com/v1", "kind": "Template", "metadata": {"name": "t"}}
    write(
        lab.folder,
        {"t.yaml": template | {"spec": {"source": source, **spec}}, "watches.json": [{"template": "t.yaml"}]},
    )


def test_a_template_file_passes_whole_values_and_honours_depends(lab):
    container = {"name": "c", "image": '{{.spec.image | default "nginx"}}', "resources": "{{.spec.resources}}"}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "{{.metadata.name}}"}, "id": "job"}
    job["spec"] = {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    each = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "{{.each}}"}, "forEach": "{{.spec.topics}}"}
    template_file(lab, {"apiVersion": "test.dev/v1", "kind": "Thing"}, resources=[each | {"depends": ["job"]}, job])
    lab.thing("x", {"resources": {"limits": {"cpu": "500m"}}, "topics": ["one"]})
    lab.watch()
    assert "Job" in lab.reaches("x", "Progressing") and lab.get("configmap", "one") is None
    assert lab.get("job", "x")["spec"]["template"]["spec"]["containers"][0]["resources"] == {"limits": {"cpu": "500m"}}
    lab.finish_job("x")
    until(lambda: lab.get("configmap", "one"))


def test_copy_to_namespaces_follows_source_and_namespaces_and_cleans_up(lab):
    labelled, later = lab.new_namespace(lab=lab.namespace), lab.new_namespace()
    selector = {"matchLabels": {"lab": lab.namespace}}
    source = {"apiVersion": "v1", "kind": "ConfigMap", "labelSelector": selector}
    template_file(lab, source, copyToNamespaces={"namespaceSelector": selector})
    lab.config_map("shared", {"v": "a"}, labels={"lab": lab.namespace})
    lab.watch("-A")
    lab.holds("shared", {"v": "a"}, labelled)
    lab.patch("namespace", later, {"metadata": {"labels": {"lab": lab.namespace}}})
    lab.patch("configmap", "shared", {"data": {"v": "b"}})
    lab.holds("shared", {"v": "b"}, later)
    lab.patch("configmap", "shared", {"metadata": {"labels": None}})
    for namespace in (labelled, later):
        lab.gone("configmap", "shared", namespace)
    until(lambda: not lab.get("configmap", "shared")["metadata"].get("finalizers"))
