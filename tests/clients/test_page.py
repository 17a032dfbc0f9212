"""The read-only page in a real browser. CRDLITE_PICTURE=docs/page.png also saves the docs' picture."""

import os
import subprocess
from pathlib import Path

import pytest
from browser import chromium

MARKUP = "<img src=x onerror=alert(1)>"


def definition(kind, **annotations):
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.example.com", "annotations": annotations},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


def create(
    kubectl, kind, name, owner=None, finalizers=(), manager="operator", version="example.com/v1"
):
    """Gives a blocking reference to the new object."""
    metadata = {"name": name, "finalizers": finalizers, "ownerReferences": [owner] if owner else []}
    new = {"apiVersion": version, "kind": kind, "metadata": metadata}
    uid = kubectl.json("create", "-f", "-", "--field-manager", manager, stdin=new)["metadata"][
        "uid"
    ]
    return {
        "apiVersion": version,
        "kind": kind,
        "name": name,
        "uid": uid,
        "blockOwnerDeletion": True,
    }


def crdlite(kubectl, *arguments):
    command = [os.environ["CRDLITE_BIN"], *arguments]
    return subprocess.check_output(command, env=kubectl.environment, text=True).strip()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def page(browser, kubectl):
    browser.errors()
    browser.open(crdlite(kubectl, "ui"))
    browser.until("#terminating", lambda texts: texts == ["Nothing is terminating."])
    yield browser
    browser.open("about:blank")


def test_the_page_follows_a_deletion_and_marks_what_blocks_it(kubectl, page):
    assert page.evaluate("location.search") == ""
    graceful = {"lifecycle.crdlite/grace-period-seconds": "3600"}
    for kind in definition("Shop"), definition("Database"), definition("Volume"):
        kubectl("create", "-f", "-", stdin=kind)
    kubectl("create", "-f", "-", stdin=definition("Replica", **graceful))
    database = create(kubectl, "Database", "orders", create(kubectl, "Shop", "books"))
    create(kubectl, "Replica", "orders-0", database)
    create(kubectl, "Volume", "orders-data", database, ["example.com/snapshot"], "backup-operator")

    page.follow("Database example.com")
    page.follow("orders")
    page.until(
        "svg .name", lambda names: sorted(names) == ["books", "orders", "orders-0", "orders-data"]
    )
    assert page.texts("svg .terminating, svg path.blocks") == []

    kubectl("delete", "shop/books", "--cascade=foreground", "--wait=false")
    page.until("svg .blocker .name", lambda names: sorted(names) == ["orders-0", "orders-data"])
    page.until("svg path.blocks", lambda lines: len(lines) == 3)
    page.until(
        "#why .cause",
        lambda causes: "finalizer example.com/snapshot, added by backup-operator" in causes,
    )
    page.until("#terminating a", lambda objects: len(objects) == 4)
    page.until("#types tr", lambda rows: "Volume example.com11" in rows)
    if picture := os.environ.get("CRDLITE_PICTURE"):
        Path(picture).write_bytes(page.screenshot())
    assert page.errors() == []
    origins = "performance.getEntriesByType('resource').map((each) => new URL(each.name).origin)"
    assert set(page.evaluate(origins)) == {page.evaluate("location.origin")}

    crdlite(
        kubectl,
        "release",
        "volume/orders-data",
        "--finalizer",
        "example.com/snapshot",
        "--reason",
        "test",
    )
    kubectl("delete", "replica/orders-0", "--grace-period=0", "--force")
    page.until("#terminating", lambda texts: texts == ["Nothing is terminating."])
    page.until("#drawing", lambda texts: "not found" in texts[0])


def test_names_and_messages_stay_text(kubectl, page):
    create(
        kubectl,
        "Role",
        MARKUP,
        None,
        ["example.com/hold"],
        f"{MARKUP}!",
        "rbac.authorization.k8s.io/v1",
    )
    kubectl("delete", "role", MARKUP, "--wait=false")
    page.follow(f"roles.rbac.authorization.k8s.io/{MARKUP}")
    page.until(
        "#why .cause", lambda causes: causes == [f"finalizer example.com/hold, added by {MARKUP}!"]
    )
    assert MARKUP in page.texts("svg title")[0]
    assert f"'roles.rbac.authorization.k8s.io/{MARKUP}'" in page.texts("#remedies pre")[0]
    assert (page.texts("img"), page.errors()) == ([], [])


def test_a_rotated_token_signs_the_browser_out(kubectl, page):
    crdlite(kubectl, "rotate-token")
    page.until("#status", lambda texts: texts[0].startswith("Signed out"))
