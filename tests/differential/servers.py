"""A minimal client for a server on loopback, and the installation of types on it."""

import base64
import http.client
import json
import os
import ssl
import subprocess
import time
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

Json = Any
JSON = "application/json"
APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: Json = None
    media_type: str = JSON


@dataclass(frozen=True)
class Answer:
    code: int
    body: Json
    warnings: list[str]

    @property
    def accepted(self) -> bool:
        return self.code < 300


@dataclass(frozen=True)
class Kind:
    """One served version of a CRD."""

    definition: Json
    version: Json

    @property
    def api_version(self) -> str:
        return f"{self.definition['spec']['group']}/{self.version['name']}"

    @property
    def name(self) -> str:
        return str(self.definition["spec"]["names"]["kind"])

    @property
    def schema(self) -> Json:
        return self.version["schema"]["openAPIV3Schema"]

    def has(self, subresource: str) -> bool:
        return subresource in self.version.get("subresources", {})

    def collection(self, namespace: str) -> str:
        spec = self.definition["spec"]
        scope = f"/namespaces/{namespace}" if spec["scope"] == "Namespaced" else ""
        return f"/apis/{self.api_version}{scope}/{spec['names']['plural']}"


def kinds_of(definition: Json) -> list[Kind]:
    return [Kind(definition, version) for version in definition["spec"]["versions"] if version["served"]]


class Loader(yaml.CSafeLoader):
    """Leaves dates and `=` as text, as Kubernetes does."""


for tag in ("timestamp", "value"):
    Loader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: node.value)


def documents(path: Path) -> list[Json]:
    return [document for document in yaml.load_all(path.read_text(), Loader) if document]


class Server:
    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig, self.last_used = kubeconfig, 0.0
        config = documents(kubeconfig)[0]
        cluster = config["clusters"][0]["cluster"]
        url = urllib.parse.urlsplit(cluster["server"])
        if url.hostname not in ("127.0.0.1", "localhost", "::1"):
            raise SystemExit(f"{cluster['server']} is not on loopback")
        authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode() or None
        tls = ssl.create_default_context(cafile=cluster.get("certificate-authority"), cadata=authority)
        self.connection = http.client.HTTPSConnection(url.netloc, timeout=120, context=tls)
        self.headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}", "User-Agent": "differential"}

    def send(self, request: Request) -> Answer:
        body = None if request.body is None else json.dumps(request.body).encode()
        # A server may close a connection that has been idle.
        if time.monotonic() - self.last_used > 2:
            self.connection.close()
        try:
            self.connection.request(request.method, request.path, body, self.headers | {"Content-Type": request.media_type})
            response = self.connection.getresponse()
        except OSError as error:
            raise SystemExit(f"{self.kubeconfig}: no answer to {request.method} {request.path}: {error}") from error
        self.last_used = time.monotonic()
        text = response.read().decode()
        is_json = "json" in response.getheader("Content-Type", "")
        warnings = sorted(response.headers.get_all("Warning") or [])
        return Answer(response.status, json.loads(text) if is_json else {"message": text}, warnings)

    def kubectl_apply(self, resources: list[Json]) -> subprocess.CompletedProcess[str]:
        """`kubectl apply --server-side`, which prints the name of each object that it could apply."""
        flags = ["--kubeconfig", str(self.kubeconfig), "--cache-dir", str(self.kubeconfig.with_suffix(".cache"))]
        return subprocess.run(
            ["kubectl", *flags, "apply", "--server-side", "--output=name", "--filename=-"],
            input="\n".join(map(json.dumps, resources)),
            env={"PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
            check=False,
        )

    def wait_until_served(self, kind: Kind) -> None:
        deadline = time.monotonic() + 60
        while not self.send(Request("GET", kind.collection("default") + "?limit=1")).accepted:
            if time.monotonic() > deadline:
                raise SystemExit(f"{kind.api_version} {kind.name} is not served")
            time.sleep(0.05)
