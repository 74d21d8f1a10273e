"""Keeps the strings of a resource's spec from becoming Jinja, Jsonnet or YAML structure.

A string that could mean something to one of them travels masked: its punctuation is moved to an unassigned Unicode
plane, and moved back once the last YAML is parsed. Templates compute with the real text all the same. They run a
second time, as a probe, with a letter in place of each mask. What differs between the two results came from the spec,
and is masked again.
"""

import re
from collections.abc import Callable
from typing import Any

from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.objects import Obj, child_path

_PLANE = 0xD0000
# Stands for no text. After `true` or `010`, it makes YAML read a string.
STRING_MARK = "\U000cfffd"
_MASK = re.compile(f"[{STRING_MARK}\U000d0000-\U000dffff]")
_PUNCTUATION = re.compile("[^\\w\U00010000-\U0010ffff]")
# Names, paths, images, flags and words: the same text in every YAML context.
_HARMLESS = re.compile(r"(?:(?:--?|\.)?[\w/](?:[\w./@+=-]|[: ](?=[\w/]))*)?")
_YAML_WORDS = ("yes", "no", "on", "off", "true", "false", "null")


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of the value with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(each, change) for each in value]
    return value


def _mask_all(text: str) -> str:
    return _PUNCTUATION.sub(lambda match: chr(_PLANE + ord(match[0])), text)


def masked(value: Any) -> Any:
    return map_strings(value, lambda text: text if _HARMLESS.fullmatch(text) else _mask_all(text))


def replace_masks(text: str, change: Callable[[str], str]) -> str:
    """`change` is given the character that each mask stands for."""
    return _MASK.sub(lambda match: "" if match[0] == STRING_MARK else change(chr(ord(match[0]) - _PLANE)), text)


def unmasked(value: Any) -> Any:
    return map_strings(value, lambda text: replace_masks(text, str))


def _blanked(value: Any) -> Any:
    return map_strings(value, lambda text: replace_masks(text, lambda _: "x"))


def remasked(real: Any, probe: Any) -> Any:
    """The real result, with masks wherever the probe's differs."""
    if real == probe:
        return real
    if isinstance(real, str) and isinstance(probe, str) and len(real) == len(probe):
        return "".join(ours if ours == theirs else _mask_all(ours) for ours, theirs in zip(real, probe, strict=True))
    if isinstance(real, dict) and isinstance(probe, dict):
        return {key if key in probe else masked(key): remasked(each, probe.get(key)) for key, each in real.items()}
    if isinstance(real, list) and isinstance(probe, list):
        if len(real) == len(probe):
            return [remasked(*pair) for pair in zip(real, probe, strict=True)]
        common = set(map(repr, probe))
        return [each if repr(each) in common else masked(each) for each in real]
    return masked(real)


class Untrusted:
    """What one render knows about the values from the spec."""

    def __init__(self, spec: Obj) -> None:
        self.strings: set[str] = set()
        self.patches: list[Any] = []
        self._collect(spec, "spec")
        self.has_masks = not all(map(_HARMLESS.fullmatch, self.strings))
        self.read_as_non_strings = {
            text
            for text in filter(_HARMLESS.fullmatch, self.strings)
            if not text[:1].isalpha() or text.lower() in _YAML_WORDS
        }
        self._versions: dict[int, tuple[Any, Any, Any]] = {}

    def _collect(self, value: Any, path: str) -> None:
        if isinstance(value, str):
            if _MASK.search(value) or re.search("[\ud800-\udfff]", value):
                raise Error(f"{path} holds a code point that Unicode does not assign to a character; remove it")
            self.strings.add(value)
        elif isinstance(value, list):
            for index, each in enumerate(value):
                self._collect(each, child_path(path, index))
        elif isinstance(value, dict):
            if "patch" in value:
                self.patches.append(value["patch"])
            for key, each in value.items():
                self._collect(key, path)
                self._collect(each, child_path(path, key))

    def versions(self, values: Obj) -> tuple[Obj, Obj | None]:
        """The real values and, if they hold a mask, those for the probe."""
        if not self.has_masks:
            return values, None
        for value in values.values():
            # Every shard is given the list of all shards, which must not be copied each time.
            if id(value) not in self._versions:
                real = unmasked(value)
                self._versions[id(value)] = value, real, real if real == value else _blanked(value)
        found = {name: self._versions[id(value)] for name, value in values.items()}
        reals = {name: real for name, (_, real, _) in found.items()}
        if all(real is probe for _, real, probe in found.values()):
            return reals, None
        return reals, {name: probe for name, (_, _, probe) in found.items()}
