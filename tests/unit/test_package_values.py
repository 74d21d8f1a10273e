"""What a package is given from outside: the spec stays data, and random values are drawn once."""

import base64

import pytest

from tests.support.command import write
from tests.support.packages import HEAD, data, failure, jsonnet_package, package, plan

AWKWARD = [
    "{{ 7*7 }}",
    "{% if 1 %}x{% endif %}",
    "a\n  evil: 1\n---\nkind: Secret",
    "\" , evil: 'x' # \\n",
    "*alias",
    " padded: ",
    "é\u2028\x85\t😀",
    "010",
    "true",
    "",
]


@pytest.mark.parametrize("text", AWKWARD)
def test_strings_from_the_spec_arrive_as_they_are(tmp_path, form, text):
    template = """
      plain: {{ v }}
      double: "{{ v }}"
      single: '{{ v }}'
      flow: [{{ v }}, {{ [v] }}, {{ {"k": v} | json }}]
      second: "{{ wrapped }}"
      upper: "{{ v | upper }}"
      base64: "{{ v | b64encode }}"
      decoded: "{{ v | b64encode | b64decode }}"
      shard: {{ own }}
      block: |-
        <{{ v | indent(8) }}>"""
    variables = {"wrapped": "<{{ v }}>"}
    files = {"templates/c.yaml": f"{HEAD}data:{template}".encode()}
    package(tmp_path, form=form, resource={"sharded": True}, files=files, variables=variables)
    spec = {"variables": {"v": text}, "shards": [{"name": "s", "variables": {"own": text}}]}
    (obj,) = plan(tmp_path, spec=spec).objects
    assert obj["data"] == {
        **dict.fromkeys(("plain", "double", "single", "decoded", "shard"), text),
        **dict.fromkeys(("second", "block"), f"<{text}>"),
        "flow": [text, [text], {"k": text}],
        "upper": text.upper(),
        "base64": base64.b64encode(text.encode()).decode(),
    }


@pytest.mark.parametrize("text", AWKWARD)
def test_strings_from_the_spec_stay_data_in_a_dependency(tmp_path, text):
    package(tmp_path / "packages/o/a", "{v: %(v)s}", resource={"expander": "fmt"})
    manifest = "function(params) {deploy: [{name: 'o/a', variables: {v: '' + params.variables.v}}]}"
    write(tmp_path / "packages/o/b", {"manifest.jsonnet": manifest})
    package(tmp_path, deploy=[{"name": "o/b", "variables": {"v": "{{ v }}"}}])
    assert data(tmp_path, spec={"variables": {"v": text}}) == {"v": text}


def test_templates_compute_with_the_specs_real_text(tmp_path):
    template = "[{% for h in v.split(',') %}{{ h }},{% endfor %} {% if v == 'a,b: c' %}same{% endif %}]"
    spec = {"variables": {"v": "a,b: c"}}
    assert data(package(tmp_path / "jinja", template), spec=spec) == ["a", "b: c", "same"]
    jsonnet = jsonnet_package(tmp_path / "jsonnet", "[std.base64($.variables.v), std.split($.variables.v, ',')]")
    assert data(jsonnet, spec=spec) == [["YSxiOiBj", ["a", "b: c"]]]


@pytest.mark.parametrize("call", ["jinja2", "jsonnet", "yamlLoads"])
def test_helpers_do_not_evaluate_the_spec(tmp_path, call):
    folder = jsonnet_package(tmp_path, f"kpm.{call}(' ' + $.variables.v)")
    assert "stay data" in failure(folder, spec={"variables": {"v": "'{{ 7*7 }}'"}})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"shards": [{"name": "a", "patch": [{"op": "remove", "path": "/data"}]}]}, "cannot carry a patch"),
        ({"variables": {"own": [{"name": "a", "patch": [{"op": "remove", "path": "/a b"}]}]}}, "cannot carry a patch"),
        ({"shards": [{"name": "{{ 7*7 }}"}]}, "spec.shards[0].name: '{{ 7*7 }}' cannot be part of a name"),
        ({"shards": 10**9}, "limit of 10,000"),
        ({"variables": {"own": "99999"}}, "limit of 10,000"),
        ({"shards": True}, "spec.shards must be"),
        ({"variables": []}, "spec.variables must be an object"),
        ({"variables": {"namespace": "a\nb"}}, "is no namespace"),
        ({"variables": {"v": "\U000d007b"}}, "spec.variables.v holds a code point"),
    ],
)
def test_bad_specs(tmp_path, spec, message):
    package(tmp_path, resource={"sharded": True}, shards="{{ own }}", variables={"own": 1})
    assert message in failure(tmp_path, spec=spec)


def stored(result):
    """The plan's Secret, as the next render observes it."""
    (secret,) = [step.object for step in result.stages[0].steps if step.hidden]
    assert secret["metadata"]["annotations"]["kubectl-jsonnet/generate"].split(",") == list(secret["data"])
    assert (secret["metadata"]["name"], secret["metadata"]["namespace"]) == ("app-kpm-random", "ctx")
    return {"Secret": {"app-kpm-random": secret}}


def test_random_values_are_drawn_once(tmp_path, form):
    template = "[{{ shared }}, {{ 20 | rand_alpha }}, {{ 20 | rand_alpha }}, {{ 'ecdsa' | gen_privatekey | json }}]"
    variables = {"shared": "x{{ 20 | rand_alphanum }}"}
    package(tmp_path, template, form, {"sharded": True}, variables=variables, shards=2)
    first = plan(tmp_path)
    one, two = (obj["data"] for obj in first.objects)
    assert one[0] == two[0]
    assert len({*one, *two}) == 7
    assert one[3].startswith("-----BEGIN EC PRIVATE KEY-----\n")
    assert plan(tmp_path).objects != first.objects

    variables = {"new": "{{ 20 | rand_alphanum }}"} | variables
    edited = template.replace("[", "[{{ new }}, {{ 9 | rand_alpha }}, ")
    package(tmp_path, edited, form, {"sharded": True}, variables=variables, shards=[{"name": 2}])
    assert plan(tmp_path, observed=stored(first)).objects[0]["data"][2:] == two


@pytest.mark.parametrize("engine", ["go", "cpp"])
def test_random_values_in_jsonnet_go_by_their_field(tmp_path, engine):
    value = "{b: kpm.randAlpha(), c: kpm.randAlpha(), again: self.b, s: [kpm.randInt(seed=s) for s in [1, 2, 1]]}"
    first = plan(jsonnet_package(tmp_path, value), engine=engine)
    (drawn,) = first.objects[0]["data"]
    assert drawn["again"] == drawn["b"] != drawn["c"]
    assert drawn["s"][0] == drawn["s"][2] != drawn["s"][1]
    jsonnet_package(tmp_path, value.replace("{", "{a: kpm.randAlpha(),\n"))
    (later,) = data(tmp_path, engine=engine, observed=stored(first))
    assert later.pop("a") not in drawn.values()
    assert later == drawn
