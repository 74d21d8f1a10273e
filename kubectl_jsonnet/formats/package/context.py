"""What the parts of this front end share while they render one package."""

from typing import Any, NamedTuple

from kubectl_jsonnet.formats.documents import shown
from kubectl_jsonnet.formats.package.folders import Folder
from kubectl_jsonnet.formats.package.randomness import Draw, RandomValues
from kubectl_jsonnet.formats.package.untrusted import Untrusted
from kubectl_jsonnet.formats.sources import Sources
from kubectl_jsonnet.formats.template import Options
from kubectl_jsonnet.model.objects import Obj


class Context(NamedTuple):
    # A dependency's name, or empty for the package that the user named: renaming that one keeps its random values.
    key: str
    folder: Folder
    options: Options
    sources: Sources
    untrusted: Untrusted
    random: RandomValues
    # `folder.manifest` as errors show it.
    file: str

    def of_dependency(self, name: str, folder: Folder) -> "Context":
        return self._replace(key=name, folder=folder, file=shown(folder.manifest))

    def draw_at(self, *place: str) -> Draw:
        return self.random.at(self.key, *place)


class Overrides(NamedTuple):
    """What the user, or the package that depends on it, asks of a package."""

    variables: Obj
    shards: Any
    # Wins over every `namespace` variable.
    forced_namespace: str
    # For a package that names none.
    default_namespace: str
