"""A kopf operator for Widgets. Its delete handler waits until the ConfigMap `go-ahead` exists."""

import os

import kopf
from kubernetes import client, config

config.load_kube_config(os.environ["KUBECONFIG"])
core = client.CoreV1Api()


@kopf.on.login()
def login(**arguments):
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.create("example.com", "widgets")
def created(name, namespace, **_):
    companion = {"metadata": {"name": f"{name}-companion"}}
    kopf.adopt(companion)
    core.create_namespaced_config_map(namespace, companion)


@kopf.on.delete("example.com", "widgets")
def deleted(name, namespace, **_):
    if not core.list_namespaced_config_map(
        namespace, field_selector="metadata.name=go-ahead"
    ).items:
        raise kopf.TemporaryError("no go-ahead yet", delay=0.2)
    core.create_namespaced_config_map(namespace, {"metadata": {"name": f"{name}-farewell"}})
