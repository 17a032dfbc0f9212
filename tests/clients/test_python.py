"""Operators written in Python finish their delete handlers while their CRD terminates."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from kubernetes import client, config, watch

HERE = Path(__file__).parent
CRD = HERE.parents[1] / "examples/widgets/crd.yaml"
CRD_NAME = "widgets.example.com"
WIDGETS = ("example.com", "v1", "default", "widgets")
PATIENCE = "--timeout=120s"


def widget(name, **metadata):
    return {
        "apiVersion": "example.com/v1",
        "kind": "Widget",
        "metadata": {"name": name, **metadata},
        "spec": {"size": 1},
    }


def test_kopf(kubectl):
    kubectl("apply", "-f", CRD)
    command = [
        sys.executable,
        "-m",
        "kopf",
        "run",
        "--standalone",
        "--namespace",
        "default",
        HERE / "kopf_operator.py",
    ]
    with subprocess.Popen(command, env=kubectl.environment) as operator:
        try:
            kubectl("create", "-f", "-", stdin=widget("gear"))
            kubectl("wait", "--for=create", "configmap/gear-companion", PATIENCE)

            kubectl("delete", "crd", CRD_NAME, "--wait=false")
            kubectl("wait", "--for=jsonpath={.metadata.deletionTimestamp}", "widget/gear", PATIENCE)
            assert "terminating" in kubectl.refused("create", "-f", "-", stdin=widget("late"))

            kubectl("create", "configmap", "go-ahead")
            kubectl("wait", "--for=delete", f"crd/{CRD_NAME}", "configmap/gear-companion", PATIENCE)
            kubectl("get", "configmap/gear-farewell")
        finally:
            operator.kill()


def test_official_client(kubectl):
    api = config.new_client_from_config(str(kubectl.kubeconfig))
    definitions, objects = client.ApiextensionsV1Api(api), client.CustomObjectsApi(api)
    definitions.create_custom_resource_definition(yaml.safe_load(CRD.read_text()))
    gear = objects.create_namespaced_custom_object(
        *WIDGETS, widget("gear", finalizers=["example.com/tidy"])
    )
    since = {"resource_version": gear["metadata"]["resourceVersion"], "timeout_seconds": 120}

    definitions.delete_custom_resource_definition(CRD_NAME)
    seen = []
    for event in watch.Watch().stream(objects.list_namespaced_custom_object, *WIDGETS, **since):
        seen.append(event["type"])
        if event["type"] == "MODIFIED":
            conditions = definitions.read_custom_resource_definition(CRD_NAME).status.conditions
            assert ("Terminating", "True") in [(each.type, each.status) for each in conditions]
            with pytest.raises(client.ApiException, match="terminating"):
                objects.create_namespaced_custom_object(*WIDGETS, widget("late"))
            event["object"]["metadata"]["finalizers"] = []
            objects.replace_namespaced_custom_object(*WIDGETS, "gear", event["object"])
    assert seen == ["MODIFIED", "DELETED"]

    changes = watch.Watch().stream(definitions.list_custom_resource_definition, **since)
    assert any(event["type"] == "DELETED" for event in changes)
