"""Maps kinds and users' spellings to the types that the cluster serves."""

import asyncio
import time
from collections.abc import Callable, Iterator

from kubectl_jsonnet.kubectl.api import JSON, Api
from kubectl_jsonnet.kubectl.errors import UnknownType
from kubectl_jsonnet.kubectl.types import Catalog, ResourceType
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import suggestion
from kubectl_jsonnet.model.objects import Obj

_AGGREGATED = ",".join(f"{JSON};g=apidiscovery.k8s.io;v={v};as=APIGroupDiscoveryList" for v in ("v2", "v2beta1"))
# However many resources miss a type, the server is asked no more often than this.
_FRESH_SECONDS = 0.2


class Discovery:
    def __init__(self, api: Api, on_change: Callable[[], None]) -> None:
        self.catalog = Catalog([])
        self._api = api
        self._on_change = on_change
        self._fetched = float("-inf")
        self._lock = asyncio.Lock()

    async def refresh(self) -> None:
        async with self._lock:
            if time.monotonic() - self._fetched < _FRESH_SECONDS:
                return
            core = await self._api.request("GET", "/api", accept=_AGGREGATED)
            groups = await self._api.request("GET", "/apis", accept=_AGGREGATED)
            if "items" not in groups:
                raise Error("this cluster has no aggregated discovery; use Kubernetes 1.30 or later")
            types = [*_types_in(core), *_types_in(groups)]
            if not set(self.catalog.types) <= set(types):
                self._on_change()
            self.catalog, self._fetched = Catalog(types), time.monotonic()

    def known(self, group: str, kind: str, version: str = "") -> ResourceType | None:
        return self.catalog.of_kind(group, kind, version)

    async def find(self, group: str, kind: str, version: str = "") -> ResourceType | None:
        if found := self.known(group, kind, version):
            return found
        await self.refresh()
        return self.known(group, kind, version)

    async def of(self, api_version: str, kind: str) -> ResourceType:
        group, _, version = api_version.rpartition("/")
        if found := await self.find(group, kind, version):
            return found
        if other := next((each for each in self.catalog.types if each.kind.lower() == kind.lower()), None):
            remedy = f"it has {other.kind} in {other.api_version}"
        else:
            remedy = "install its CRD, or correct apiVersion and kind"
        raise UnknownType(f"the cluster has no kind {kind} in {api_version}; {remedy}")

    async def resolve(self, spelling: str) -> ResourceType:
        await self.refresh()
        if found := self.catalog.spelled(spelling):
            return found
        hint = suggestion(spelling.partition(".")[0], {each.plural for each in self.catalog.types})
        remedy = hint if hint.endswith("?") else "see `kubectl api-resources`"
        raise UnknownType(f"the cluster has no resource type {spelling!r}; install its CRD, or {remedy}")


def _types_in(listing: Obj) -> Iterator[ResourceType]:
    """In the server's order of preference."""
    for group in listing.get("items") or []:
        for version in group.get("versions") or []:
            for resource in version.get("resources") or []:
                if kind := (resource.get("responseKind") or {}).get("kind"):
                    yield ResourceType(
                        group=group["metadata"].get("name", ""),
                        version=version["version"],
                        plural=resource["resource"],
                        kind=kind,
                        namespaced=resource["scope"] == "Namespaced",
                        has_status=any(sub["subresource"] == "status" for sub in resource.get("subresources") or []),
                        aliases=(resource.get("singularResource", ""), *(resource.get("shortNames") or ())),
                    )
