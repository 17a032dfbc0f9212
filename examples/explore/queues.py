"""A kopf operator for `crdlite explore`. The variable BUG names a bug to have; README.md lists them.

It gives each Queue a worker, which it owns, and an entry in `kube-public`. Both are ConfigMaps.
"""

import os
from typing import Any

import aiohttp
import kopf

BUG = os.environ.get("BUG", "none")
WORKERS = "/api/v1/namespaces/default/configmaps"
ENTRIES = "/api/v1/namespaces/kube-public/configmaps"
RETRY_SECONDS = 0.1

logins: list[kopf.ConnectionInfo] = []


@kopf.on.login()
def login(**arguments: Any) -> kopf.ConnectionInfo:
    # Never the default kubeconfig, which may be that of a real cluster.
    found = kopf.login_with_kubeconfig(**arguments) if os.environ.get("KUBECONFIG") else None
    if found is None:
        raise kopf.PermanentError("KUBECONFIG names no server")
    logins.append(found)
    return found


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False
    # If the reply to its finalizer's patch is lost and kopf sends the patch again, it never calls the handlers.
    settings.networking.error_backoffs = []
    settings.queueing.error_delays = [RETRY_SECONDS] * 3


async def send(method: str, path: str, body: object = None, tolerate: int = 0) -> Any:
    """Gives None for the one status code that is tolerated."""
    server = logins[-1]
    async with (
        aiohttp.ClientSession(server.server, headers=server.as_http_headers()) as session,
        session.request(method, path, json=body, ssl=server.as_ssl_context()) as answer,
    ):
        if answer.status == tolerate:
            return None
        answer.raise_for_status()
        return await answer.json()


async def write_entry(name: str, size: int) -> None:
    entry = {"metadata": {"name": name}, "data": {"size": str(size)}}
    if await send("PUT", f"{ENTRIES}/{name}", entry, tolerate=404) is None:
        await send("POST", ENTRIES, entry)


@kopf.on.create("example.com", "queues", backoff=RETRY_SECONDS)
async def created(name: str, spec: kopf.Spec, **_: Any) -> None:
    workers = await send("GET", f"{WORKERS}?labelSelector=queue%3D{name}")
    if workers["items"] and BUG == "returns-early":
        return
    if not workers["items"] or BUG == "creates-blindly":
        worker = {"metadata": {"generateName": f"{name}-worker-", "labels": {"queue": name}}}
        kopf.append_owner_reference(worker)
        await send("POST", WORKERS, worker)
    await write_entry(name, spec["size"])


@kopf.on.update("example.com", "queues", backoff=RETRY_SECONDS)
async def updated(name: str, spec: kopf.Spec, **_: Any) -> None:
    await write_entry(name, spec["size"])


@kopf.on.delete("example.com", "queues", backoff=RETRY_SECONDS)
async def deleted(name: str, **_: Any) -> None:
    await send("DELETE", f"{ENTRIES}/{name}", tolerate=404)
