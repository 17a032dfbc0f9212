"""The corpus goes from a real kube-apiserver into crdlite, through every kind of copy, and back."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from conftest import PATIENCE_SECONDS, Kubectl

CORPUS = Path(os.environ["CRDLITE_CORPUS"])
ROOT = Path(__file__).parents[2]
HOLD = "example.com/hold"


def run(*command):
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def crdlite(*arguments):
    return run(os.environ["CRDLITE_BIN"], *arguments)


@pytest.fixture
def postgres():
    # Not under pytest's own folder, which the database's user cannot enter.
    folder = run("mktemp", "-d").strip()
    url = run(ROOT / ".ci/postgres", "up", folder).strip()
    yield url
    run(ROOT / ".ci/postgres", "down", folder)


@pytest.fixture
def dump(tmp_path):
    """The file that `kubectl get -o yaml` writes on the reference, and the types in it."""
    control = [sys.executable, CORPUS.parent / "reference/kube-reference"]
    folder = tmp_path / "reference"
    folder.mkdir()
    try:
        run(*control, "up", folder, "--no-watch-cache", "--no-controllers", "--no-fsync")
        kubectl = Kubectl(folder / "kubeconfig")
        types = fill(kubectl)
        file = tmp_path / "cluster.yaml"
        file.write_text(everything(kubectl, types, "yaml"))
        return file, types, comparable(everything(kubectl, types, "json"))
    finally:
        run(*control, "down", folder)


def fill(kubectl):
    """Every example, each file's in a namespace of its own and owned by a ConfigMap there."""
    kubectl("create", *(f"--filename={folder}" for folder in CORPUS.glob("*/crds")))
    kubectl("wait", "--for=condition=Established", "crds", "--all")
    files = sorted(CORPUS.glob("*/examples/*.yaml"))
    names = [f"example-{number}" for number in range(len(files))]

    def create(objects):
        items = {"apiVersion": "v1", "kind": "List", "items": objects}
        kubectl("create", "--validate=false", "-f", "-", stdin=items)

    def core(kind, **metadata):
        return {"apiVersion": "v1", "kind": kind, "metadata": metadata}

    create([core("Namespace", name=name) for name in names])
    create([core("ConfigMap", name="owner", namespace=name) for name in names])
    found = kubectl.json("get", "configmaps", "-A", "--field-selector=metadata.name=owner")
    uids = {each["metadata"]["namespace"]: each["metadata"]["uid"] for each in found["items"]}
    global_kinds = kubectl("api-resources", "--namespaced=false", "--no-headers").split()
    examples = []
    for name, file in zip(names, files, strict=True):
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uids[name]}
        for number, example in enumerate(filter(None, yaml.safe_load_all(file.read_text()))):
            metadata = example["metadata"]
            metadata["name"] += f"-{len(examples)}"
            if example["kind"] not in global_kinds:
                metadata |= {"namespace": name, "ownerReferences": [owner]}
                metadata |= {"finalizers": [HOLD]} if number == 0 else {}
            examples.append(example)
    create(examples)

    # One object has a status, and is stuck in deletion.
    first = kubectl.json("get", "gitrepositories", "-A")["items"][0]["metadata"]
    held = ["gitrepository", first["name"], "-n", first["namespace"]]
    status = '{"status": {"observedGeneration": 1}}'
    kubectl("patch", *held, "--subresource=status", "--type=merge", "-p", status)
    kubectl("delete", *held, "--wait=false")
    custom = [file.stem for file in sorted(CORPUS.glob("*/crds/*.yaml"))]
    # Instances come before their types and owners.
    return ",".join([*custom, "configmaps", "crds", "namespaces"])


def everything(kubectl, types, form):
    return kubectl("get", types, "--all-namespaces", "--show-managed-fields", "-o", form)


def comparable(listed):
    objects = {}
    for each in json.loads(listed)["items"]:
        metadata = each["metadata"]
        del metadata["resourceVersion"]
        objects[each["kind"], metadata.get("namespace"), metadata["name"]] = each
    return objects


def assert_equal(got, want):
    assert got.keys() == want.keys()
    for key, each in want.items():
        assert got[key] == each, key


def test_the_corpus_ends_equal(dump, postgres, serve, tmp_path):
    file, types, want = dump
    assert sum("ownerReferences" in each["metadata"] for each in want.values()) > 30
    assert sum("deletionTimestamp" in each["metadata"] for each in want.values()) == 1
    first, saved, restored, back, exported, last = (tmp_path / name for name in "abcdef")

    with serve("--database", first) as kubectl:
        report = json.loads(crdlite("import", file, "--kubeconfig", kubectl.kubeconfig, "-o", "json"))
        assert report["warnings"] == []
        crdlite("backup", saved, "--database", first)
    crdlite("restore", saved, "--database", restored)
    crdlite("db", "copy", restored, postgres)
    with serve("--database", postgres) as kubectl:
        assert_equal(comparable(everything(kubectl, types, "json")), want)
    crdlite("db", "copy", postgres, back)
    crdlite("export", exported, "--database", back)
    crdlite("import", exported, "--database", last)
    with serve("--database", last) as kubectl:
        assert_equal(comparable(everything(kubectl, types, "json")), want)
