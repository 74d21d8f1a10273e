"""JSON and YAML, in and out, and the watches file."""

import json
import random
import subprocess
import sys

import pytest
import yaml

from kubectl_jsonnet.formats.documents import parse_all, parse_one, to_yaml
from kubectl_jsonnet.model.errors import Error
from tests.support.command import refusal, write

PIECES = [*"yn~-+.:#,'\"\\|>%@`!&*=[]{}? \t\n\r0179eEx_é😀\x85\u2028\ufeff\0"]
PIECES += ["yes", "Off", "null", ".inf", "2024-01-01", "12:30", "0o7", "<<", "---", ": ", " #"]


def strings(count):
    generator = random.Random(7)
    return ["".join(generator.choices(PIECES, k=generator.randint(0, 4))) for _ in range(count)]


def test_every_string_survives_yaml_for_us_and_for_pyyaml():
    document = {text: [text] for text in strings(3000)}
    assert parse_one(to_yaml(document), "text") == yaml.safe_load(to_yaml(document)) == document


def test_every_string_survives_yaml_for_kubectl():
    obj = {"apiVersion": "x/v1", "kind": "X", "metadata": {"name": "x"}, "values": strings(3000)}
    command = ["kubectl", "patch", "--local", "-f", "-", "--type=merge", "-p", "{}", "-o", "json"]
    assert (
        json.loads(subprocess.run(command, input=to_yaml(obj).encode(), capture_output=True, check=True).stdout) == obj
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "[2024-01-01, 2024-01-01T10:00:00Z, 22:22, 1.2.3, =]",
            ["2024-01-01", "2024-01-01T10:00:00Z", "22:22", "1.2.3", "="],
        ),
        ("[yes, Off, ~, 0o17, 0755, 0x1F, 1e3, 1_000]", [True, False, None, 15, 493, 31, 1000.0, 1000]),
        ("{on: 1, 80: 2, 1.10: 3}", {"on": 1, "80": 2, "1.10": 3}),
        ("a: &base {x: 1, y: 1}\nb: {<<: *base, y: 2}", {"a": {"x": 1, "y": 1}, "b": {"x": 1, "y": 2}}),
        ('\ufeff{\r\n\t"a": "\\ud83d\\ude00"\r\n}', {"a": "😀"}),
        ("# only a comment\n---\n---\na: 1\n...\n", {"a": 1}),
        ("", None),
    ],
)
def test_values_are_read_as_kubectl_reads_them(text, value):
    assert parse_one(text.encode(), "text") == value


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\na: 2", "f:2:1: invalid YAML: the key 'a' appears twice"),
        (b'{"a": 1, "a": 2}', "appears twice"),
        (b"a:\n\t- b", "f:2:1.* not tabs"),
        (b"```yaml\na: 1", "Markdown fence"),
        ("a:\xa0b\nc: d".encode(), "line 1 has a non-breaking space"),
        (b"a: {{ b }}", "quote a value"),
        (b"a: !!python/name:os.system", "invalid YAML"),
        (b"a: 1\nb: \xe9", "f:2: this is not UTF-8"),
        ("a: 1".encode("utf-16"), "save the file as UTF-8"),
        (b"[NaN]", "NaN"),
        (b"[" * 100_000, "nested deeper"),
        (b"a: " + b"[" * 100_000, "nested deeper|nesting depth"),
        (b"a: " + b"[" * 300 + b"]" * 300, "nested deeper"),
        (b"&a [*a]", "nested deeper"),
        (BOMB.encode(), "use fewer aliases"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_documents_name_their_cause(content, message):
    with pytest.raises(Error, match=message):
        parse_all(content, "f")


GOOD = {"resource": "things", "directory": "app"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"resource": "things" "name": "a"}]', "watches.json:1:24: invalid JSON"),
        # From 3.13, Python points at the comma instead of what follows it.
        ('[{"resource": "things",}]', f"watches.json:1:{23 if sys.version_info >= (3, 13) else 24}: invalid JSON"),
        (GOOD, "must be a list"),
        ("", "must be a list"),
        (["things"], "watches.json[0] must be an object"),
        ([{"resource": "things"}], "'directory' is missing"),
        ([GOOD | {"selecter": "a"}], "did you mean 'selector'?"),
        ([GOOD | {"adopt": "true"}], "watches.json[0].adopt must be true or false"),
        ([GOOD | {"extVars": {"n": 1}}], "put it in quotes"),
        ([GOOD | {"extVars": {"spec": "x"}}], "set from the resource"),
        ([GOOD | {"onUnmatch": "remove"}], "use one of: keep, delete"),
        ([GOOD | {"namespace": "a,b"}], "is no namespace"),
        ([GOOD | {"related": {"r": {"selector": "a"}}}], "related.r: 'resource' is missing"),
        ([GOOD | {"template": "t.yaml"}], "takes the place of"),
        ([GOOD | {"directory": "."}], "holds no manifest.jsonnet and no handler"),
    ],
)
def test_a_bad_watches_file_is_refused_before_any_cluster_is_asked(tmp_path, content, message):
    write(tmp_path, {"watches.json": content, "app/manifest.jsonnet": "[]"})
    assert message in refusal("watch", cwd=tmp_path)


def test_a_missing_watches_file_points_to_init(tmp_path):
    assert "kubectl jsonnet init" in refusal("watch", cwd=tmp_path)
