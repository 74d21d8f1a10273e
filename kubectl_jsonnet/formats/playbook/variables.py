"""The envfile, and the shell-like `${...}` forms that read it."""

import io
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from kubectl_jsonnet.formats.documents import as_text, read_bytes, shown
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import suggestion
from kubectl_jsonnet.model.secrecy import encoded

_DEEPEST = 20
_FORM = re.compile(r"(#?)([A-Za-z_]\w*)(:[-=?+]|=|:|\^\^?|,,?|##?|%%?|/[/#%]?|)(.*)", re.S | re.A)
_RANGE = re.compile(r" *(-?\d{1,9}) *(?:: *(-?\d{1,9}) *)?")
_CASES: dict[str, Callable[[str], str]] = {
    "^": lambda value: value[:1].upper() + value[1:],
    "^^": str.upper,
    ",": lambda value: value[:1].lower() + value[1:],
    ",,": str.lower,
}


def read_envfile(path: str) -> dict[str, str]:
    """Values are taken literally. Unlike `dotenv_values`, the parser tells of the lines that it cannot read."""
    from dotenv.parser import parse_stream

    values, where = {}, shown(path)
    for key, value, original, failed in parse_stream(io.StringIO(as_text(read_bytes(path), where))):
        if failed or (key and value is None):
            blank_lines = original.string.removesuffix(original.string.lstrip()).count("\n")
            raise Error(f"{where}:{original.line + blank_lines}: this is not KEY=value; check its `=` and its quotes")
        if key and value is not None:
            values[key] = value
    return values


class Variables:
    """Expands text, and remembers what it put in, to keep that out of errors. `file` is empty without an envfile."""

    def __init__(self, values: dict[str, str], file: str) -> None:
        self._values = values
        self._file = file
        self._forms_by_result: dict[str, str] = {}

    def expand(self, text: str, wrap: Callable[[str], str] = str) -> str:
        """`wrap` turns each result into what takes its place. Results are not expanded again."""
        pieces, position = [], 0
        while match := re.compile(r"\$[${]").search(text, position):
            pieces.append(text[position : match.start()])
            if match[0] == "$$":
                pieces.append("$")
                position = match.end()
            else:
                position = _end_of_form(text, match.start())
                form = text[match.start() : position]
                result = self._evaluate(form)
                self._forms_by_result[result] = form
                pieces.append(wrap(result))
        return "".join(pieces) + text[position:]

    def conceal(self, message: str) -> str:
        """Puts the forms back. kustomize folds and escapes what it quotes, so it goes word by word as well."""
        forms = {
            piece: form
            for result, form in self._forms_by_result.items()
            for piece in (result, encoded(result), *re.findall(r"""[^\s'"\\]{4,}""", result))
            if piece.strip()
        }
        patterns = (
            re.escape(piece) if len(piece) >= 4 else rf"(?<![^\W_]){re.escape(piece)}(?![^\W_])"
            for piece in sorted(forms, key=len, reverse=True)
        )
        return re.sub("|".join(patterns), lambda match: forms[match[0]], message) if forms else message

    def _evaluate(self, form: str) -> str:
        match = _FORM.fullmatch(form[2:-1])
        if match is None:
            raise _unknown_form(form)
        length, name, operator, operand = match.groups()
        if (length and operator) or (operand and operator in ("", *_CASES)):
            raise _unknown_form(form)
        given = self._values.get(name)
        if operator in (":-", ":=", "="):
            return given or self.expand(operand)
        if operator == ":+":
            return self.expand(operand) if given else ""
        if operator == ":?" and not given:
            raise Error(
                f"the variable {name} is empty or not set ({operand or 'it is required'}); {self._remedy(name)}"
            )
        if given is None:
            raise Error(f"the variable {name} is not set; {self._remedy(name)}, or write ${{{name}:-default}}")
        if operator in ("", ":?"):
            return str(len(given)) if length else given
        if operator in _CASES:
            return _CASES[operator](given)
        if operator == ":":
            return _substring(given, self.expand(operand), form)
        if operator[0] in "#%":
            return _trimmed(given, operator, self.expand(operand))
        return _replaced(given, operator, *map(self.expand, _split_at_slash(operand)))

    def _remedy(self, name: str) -> str:
        if not self._file:
            return "pass --envfile with a file that sets it (the environment is not read)"
        hint = suggestion(name, self._values.keys() - {name})
        return f"set it in {self._file}" + (f" ({hint})" if hint.endswith("?") else "")


def _unknown_form(form: str) -> Error:
    return Error(f"{form} is not a substitution; write ${{NAME}} or ${{NAME:-default}}, or ${form} to keep it as text")


def _end_of_form(text: str, start: int) -> int:
    depth = 0
    for match in re.compile(r"\$\$|\$\{|\}").finditer(text, start):
        depth += (match[0] == "${") - (match[0] == "}")
        if depth > _DEEPEST:
            raise Error(f"substitutions are nested deeper than the limit of {_DEEPEST} levels; flatten them")
        if depth == 0:
            return match.end()
    raise Error(f"{text[start:].split()[0][:40]} has no closing brace; add it, or write $${{ to keep it as text")


def _substring(value: str, operand: str, form: str) -> str:
    match = _RANGE.fullmatch(operand)
    if match is None:
        raise _unknown_form(form)
    return value[int(match[1]) :][: int(match[2]) if match[2] else None]


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """One sign takes the shortest match, and two the longest."""
    sizes = range(len(value) + 1)
    for size in reversed(sizes) if len(operator) == 2 else sizes:
        cut = size if operator[0] == "#" else len(value) - size
        taken, kept = (value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut])
        if fnmatchcase(taken, pattern):
            return kept
    return value


def _split_at_slash(operand: str) -> tuple[str, str]:
    """Here alone does a backslash escape anything: a slash that is part of the text."""
    old, new = re.split(r"(?<!\\)/|\Z", operand, maxsplit=1)
    return old.replace("\\/", "/"), new.replace("\\/", "/")


def _replaced(value: str, operator: str, old: str, new: str) -> str:
    if operator == "/#":
        return new + value.removeprefix(old) if value.startswith(old) else value
    if operator == "/%":
        return value.removesuffix(old) + new if value.endswith(old) else value
    return value.replace(old, new, 1 if operator == "/" else -1) if old else value
