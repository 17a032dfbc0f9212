"""A real Kubernetes control plane on loopback, with its garbage collector and namespace controller.

CRDLITE_REFERENCE names the script that starts it.
"""

import http.client
import json
import os
import ssl
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

PATIENCE_SECONDS = 120
HOLD = "example.com/hold"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
NAMESPACES = "/api/v1/namespaces"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
RBAC = "rbac.authorization.k8s.io"


def until(is_done, describe=lambda: ""):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.1)


def definition(kind, versions=("v1",), **annotations):
    """The first version is the stored one."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.example.com", "annotations": annotations},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": name, "served": True, "storage": name == versions[0], "schema": schema}
                for name in versions
            ],
        },
    }


def api_version(kind):
    builtin = {"ConfigMap": "v1", "Secret": "v1", "Pod": "v1", "Role": f"{RBAC}/v1"}
    return builtin.get(kind, "example.com/v1")


def path_of(kind, namespace, name=""):
    root = "/api/v1" if api_version(kind) == "v1" else f"/apis/{api_version(kind)}"
    return f"{root}/namespaces/{namespace}/{kind.lower()}s/{name}".rstrip("/")


def invented_owner(kind="Vanished"):
    return {"apiVersion": api_version(kind), "kind": kind, "name": "gone", "uid": "1"}


class Api:
    """An administrator's requests, without the cost of a kubectl for each."""

    def __init__(self, port, token, authority):
        self.port = port
        self.token = token
        self.tls = ssl.create_default_context(cadata=authority)

    def exchange(self, method, path, body, headers):
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        with closing(connection):
            connection.request(method, path, body, {"Authorization": f"Bearer {self.token}"} | headers)
            answer = connection.getresponse()
            return answer.status, answer.read()

    def send(self, method, path, body=None):
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": media, "User-Agent": "operator"}
        code, text = self.exchange(method, path, body and json.dumps(body), headers)
        return code, json.loads(text) if text.startswith(b"{") else text

    def __call__(self, method, path, body=None):
        code, answer = self.send(method, path, body)
        assert code < 300, answer
        return answer

    def exists(self, path):
        code, answer = self.send("GET", path)
        assert code in (200, 404), answer
        return code == 200

    def until_gone(self, path):
        until(lambda: self.send("GET", path)[0] == 404, lambda: self.send("GET", path))

    def until_terminating(self, path):
        until(lambda: "deletionTimestamp" in self("GET", path)["metadata"])

    def define(self, crd):
        self("POST", CRDS, crd)
        plural = crd["spec"]["names"]["plural"]
        for version in crd["spec"]["versions"]:
            root = f"/apis/example.com/{version['name']}"
            until(lambda root=root: f"'{plural}'" in str(self.send("GET", root)))

    def namespace(self, name, **metadata):
        self("POST", NAMESPACES, {"metadata": {"name": name, **metadata}})
        return name

    def make(self, kind, namespace, name, owners=(), finalizers=(), labels=None, **fields):
        """Gives a blocking reference to the new object."""
        metadata = {"name": name, "finalizers": finalizers, "ownerReferences": owners, "labels": labels}
        head = {"apiVersion": api_version(kind), "kind": kind}
        made = self("POST", path_of(kind, namespace), head | {"metadata": metadata} | fields)
        return head | {"name": name, "uid": made["metadata"]["uid"], "blockOwnerDeletion": True}

    def grant(self, user, namespace, rules):
        """Gives a user some rules in one namespace, or in all."""
        prefix, place = ("", f"namespaces/{namespace}/") if namespace else ("Cluster", "")
        root = f"/apis/{RBAC}/v1/{place}{prefix.lower()}"
        metadata = {"metadata": {"name": user}}
        self("POST", f"{root}roles", metadata | {"rules": rules})
        role = {"apiGroup": RBAC, "kind": f"{prefix}Role", "name": user}
        subject = {"apiGroup": RBAC, "kind": "User", "name": user}
        self("POST", f"{root}rolebindings", metadata | {"roleRef": role, "subjects": [subject]})


def changed_kubeconfig(config, path, cluster=None, user=None, context=None):
    """Writes a copy with some fields changed. None removes one."""
    config = json.loads(json.dumps(config))
    for kind, changes in ("cluster", cluster), ("user", user), ("context", context):
        entry = config[f"{kind}s"][0]
        fields = entry[kind] | (changes or {})
        entry[kind] = {name: value for name, value in fields.items() if value is not None}
    path.write_text(json.dumps(config))
    return path


class Reference(Api):
    def __init__(self, folder):
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self.config = json.loads(self.kubeconfig.read_text())
        self.server = self.config["clusters"][0]["cluster"]["server"]
        self.certificate = (folder / "tls.crt").read_text()
        token = self.config["users"][0]["user"]["token"]
        super().__init__(int(self.server.rsplit(":", 1)[1]), token, self.certificate)
        programs = folder / "bin"
        programs.mkdir()
        for name in "crdlite", "kubectl-crdlite":
            (programs / name).symlink_to(Path(os.environ["CRDLITE_BIN"]).resolve())
        self.environment = {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(self.kubeconfig),
        }

    def run(self, line, stdin="", **variables):
        """Runs a line of shell. A variable that is None is not set."""
        environment = {name: str(value) for name, value in (self.environment | variables).items() if value}
        return subprocess.run(
            ["sh", "-c", line],
            env=environment,
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )

    def output(self, line, **options):
        result = self.run(line, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def error(self, line, **options):
        result = self.run(line, **options)
        assert result.returncode == 1, result
        return result.stderr

    def why(self, arguments, cause):
        """Waits until `why` names a cause, as the controllers take their time, and gives its text."""
        texts = []

        def names_it():
            texts.append(self.output(f"crdlite why {arguments}"))
            return cause in texts[-1]

        until(names_it, lambda: texts[-1])
        return texts[-1]

    def apply_remedies(self, text):
        lines = [line.strip() for line in text.splitlines()]
        remedies = [line for line in lines if line.startswith(("crdlite ", "kubectl "))]
        assert remedies, text
        for remedy in remedies:
            assert f"--kubeconfig {self.kubeconfig}" in remedy
            # An admission plugin hears of a changed configuration a moment later.
            until(
                lambda remedy=remedy: (result := self.run(remedy)).returncode == 0 or "not found" in result.stderr,
                lambda remedy=remedy: self.run(remedy),
            )

    def wait_for_collector(self, *kinds):
        """Returns when the collector has seen all objects of some kinds that were made before."""
        for kind in kinds:
            self.make(kind, "default", "sentinel", [invented_owner("ConfigMap")])
        for kind in kinds:
            self.until_gone(path_of(kind, "default", "sentinel"))


@contextmanager
def running_reference(folder):
    script = [sys.executable, os.environ["CRDLITE_REFERENCE"]]
    try:
        subprocess.run([*script, "up", folder, "--no-fsync"], check=True, stdout=subprocess.DEVNULL)
        reference = Reference(folder)
        # The collector learns of a type up to 30 s later, so this one is defined ahead.
        reference.define(definition("Widget"))
        yield reference
    finally:
        subprocess.run([*script, "down", folder], check=True)
