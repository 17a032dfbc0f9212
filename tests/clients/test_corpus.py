"""kubectl, with its default validation, on the CRDs and examples that real projects publish."""

import os
from pathlib import Path

import pytest
import yaml

CORPUS = Path(os.environ["CRDLITE_CORPUS"])
DEFINITIONS = [f"--filename={folder}" for folder in sorted(CORPUS.glob("*/crds"))]


def files(folder):
    found = sorted(CORPUS.glob(f"*/{folder}/*.yaml"))
    assert found, f"{CORPUS} has no {folder}"
    return found


def each_file(folder):
    return pytest.mark.parametrize("file", files(folder), ids=lambda file: file.stem)


def documents(file):
    return [document for document in yaml.safe_load_all(file.read_text()) if document]


def items(answer):
    return answer.get("items", [answer])


def contains(stored, given):
    """Whether `stored` has all of `given`. Defaults may have been added."""
    if isinstance(given, dict):
        return all(contains(stored.get(key), value) for key, value in given.items())
    if isinstance(given, list):
        return len(stored) == len(given) and all(map(contains, stored, given))
    return given is None or stored == given


@pytest.fixture(scope="module")
def installed(serve):
    """A server with every CRD, and the namespaces that the examples name."""
    examples = [document for file in files("examples") for document in documents(file)]
    namespaces = {example["metadata"].get("namespace") for example in examples}
    with serve() as kubectl:
        kubectl("create", *DEFINITIONS)
        for namespace in namespaces - {None, "default"}:
            kubectl("create", "namespace", namespace)
        yield kubectl


def assert_all_established(kubectl):
    established = '{.status.conditions[?(@.type=="Established")].status}'
    table = f"custom-columns=NAME:.metadata.name,ESTABLISHED:{established}"
    rows = kubectl("get", "crds", "--no-headers", "-o", table).splitlines()
    assert dict(map(str.split, rows)) == {file.stem: "True" for file in files("crds")}


def test_every_definition_installs_by_create(installed):
    assert_all_established(installed)


def test_every_definition_installs_by_server_side_apply(kubectl):
    versions = "jsonpath={.items[*].metadata.resourceVersion}"
    kubectl("apply", "--server-side", *DEFINITIONS)
    assert_all_established(kubectl)
    before = kubectl("get", "crds", "-o", versions)
    kubectl("apply", "--server-side", *DEFINITIONS)
    assert kubectl("get", "crds", "-o", versions) == before


@each_file("examples")
def test_an_example_is_created_listed_explained_edited_and_deleted(installed, file):
    kubectl, examples = installed, documents(file)
    kubectl("create", "-f", file)
    try:
        for kind, version in {(each["kind"], each["apiVersion"]) for each in examples}:
            listed = kubectl("get", kind, "--all-namespaces").split()
            of_kind = [each for each in examples if each["kind"] == kind]
            assert all(each["metadata"]["name"] in listed for each in of_kind)
            manual = kubectl("explain", f"{kind}.spec", "--api-version", version)
            assert all(f"  {field}\t<" in manual for field in of_kind[0]["spec"])

        kubectl("label", "-f", file, "stage=created")
        editor = "sed -i 's/stage: created/stage: edited/'"
        # kubectl edits in one namespace at a time.
        for each in examples:
            kind, metadata = each["kind"], each["metadata"]
            namespace = metadata.get("namespace", "default")
            kubectl("edit", kind, metadata["name"], "-n", namespace, KUBE_EDITOR=editor)
        stored = items(kubectl.json("get", "-f", file))
        for found, example in zip(stored, examples, strict=True):
            assert found["metadata"]["labels"]["stage"] == "edited"
            assert contains(found["spec"], example["spec"])
    finally:
        kubectl("delete", "-f", file)
    assert kubectl("get", "-f", file, "--ignore-not-found") == ""


@each_file("refused")
def test_a_faulty_example_is_refused(installed, file):
    error = installed.refused("create", "--dry-run=server", "-f", file)
    reasons = ("unknown field", "is invalid", "name may not be empty", "no matches for kind")
    assert any(why in error for why in reasons), error


def test_deleting_a_definition_waits_for_a_held_instance(kubectl):
    crd = "crd/gitrepositories.source.toolkit.fluxcd.io"
    kubectl("create", "-f", CORPUS / "flux/crds")
    [example] = documents(CORPUS / "flux/examples/source_v1_gitrepository.yaml")
    held = example | {"metadata": {"name": "held", "finalizers": ["example.com/hold"]}}
    kubectl("create", "-f", "-", stdin=held)

    with kubectl.start("delete", crd) as deletion:
        try:
            marked = "--for=jsonpath={.metadata.deletionTimestamp}"
            kubectl("wait", marked, "gitrepository/held")
            assert "is terminating" in kubectl.refused("create", "-f", "-", stdin=example)
            assert deletion.poll() is None

            release = '{"metadata": {"finalizers": null}}'
            kubectl("patch", "gitrepository/held", "--type=merge", "-p", release)
            assert deletion.wait(timeout=60) == 0
        finally:
            deletion.kill()
    assert "NotFound" in kubectl.refused("get", crd)
