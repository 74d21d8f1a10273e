"""Everything that talks to one cluster, opened and closed together."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from kubectl_jsonnet.kubectl.api import Api
from kubectl_jsonnet.kubectl.applier import Applier
from kubectl_jsonnet.kubectl.context import Target
from kubectl_jsonnet.kubectl.discovery import Discovery
from kubectl_jsonnet.kubectl.expressions import Expressions
from kubectl_jsonnet.kubectl.proxy import Proxy
from kubectl_jsonnet.lifetime import private_folder


class Cluster:
    def __init__(self, target: Target, folder: str) -> None:
        # A cache of our own needs no home directory, and can be dropped when a type changes under it.
        cache = os.path.join(folder, "cache")
        self.target = target
        self.flags = (*target.flags, f"--cache-dir={cache}")
        self.proxy = Proxy(self.flags, folder)
        self.api = Api(self.proxy)
        self.discovery = Discovery(self.api, lambda: shutil.rmtree(cache, ignore_errors=True))
        self.applier = Applier(self.flags, self.api)
        self.expressions = Expressions(self.flags)


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[Cluster]:
    with private_folder() as folder:
        cluster = Cluster(target, folder)
        try:
            yield cluster
        finally:
            await cluster.applier.abort()
            await cluster.api.close()
            await cluster.proxy.stop()
