"""The workload as a tuned Kopf operator: async handlers, one pooled session, server-side apply, no Events."""

import asyncio
import json
import os
import ssl

import aiohttp
import kopf

SERVER, TOKEN, CERTIFICATE = (os.environ[f"BENCH_{name}"] for name in ("SERVER", "TOKEN", "CERTIFICATE"))


@kopf.on.login()
async def login(**_):
    return kopf.ConnectionInfo(server=SERVER, token=TOKEN, ca_path=CERTIFICATE)


@kopf.on.startup()
async def start(settings, memo, **_):
    settings.posting.enabled = False
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=CERTIFICATE), limit=16)
    memo.session = aiohttp.ClientSession(SERVER, connector=connector, headers={"Authorization": f"Bearer {TOKEN}"})


def children(name, uid, spec):
    """Each with its URL's prefix and plural."""
    owner = {"apiVersion": "test.dev/v1", "kind": "Thing", "name": name, "uid": uid, "controller": True}
    metadata, labels = {"name": name, "ownerReferences": [owner]}, {"app": name}
    yield (
        "api/v1",
        "configmaps",
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": spec["v"]}},
    )
    if spec["service"]:
        service = {"selector": labels, "ports": [{"port": 80}]}
        yield "api/v1", "services", {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}
    pod = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "main", "image": f"nginx:{spec['v']}", "args": []}]},
    }
    deployment = {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}
    yield (
        "apis/apps/v1",
        "deployments",
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
    )


@kopf.on.resume("test.dev", "v1", "things")
@kopf.on.create("test.dev", "v1", "things")
@kopf.on.update("test.dev", "v1", "things")
async def reconcile(name, namespace, uid, spec, meta, patch, memo, **_):
    async def apply(prefix, plural, body):
        url = f"/{prefix}/namespaces/{namespace}/{plural}/{name}?fieldManager=kopf&force=true"
        headers = {"Content-Type": "application/apply-patch+yaml"}
        async with memo.session.patch(url, data=json.dumps(body), headers=headers, raise_for_status=True) as response:
            await response.read()

    await asyncio.gather(*(apply(*child) for child in children(name, uid, spec)))
    patch.status["observedGeneration"] = meta["generation"]
