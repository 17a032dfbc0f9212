"""An operator carries on when the deletion of its CRD is undone, both while it is under way and after its end."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
CRD = "crd/widgets.example.com"
PATIENCE = "--timeout=120s"


def widget(name):
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 1}}


def test_kopf_carries_on(kubectl):
    def undelete():
        command = [os.environ["CRDLITE_BIN"], "undelete", CRD, "--kubeconfig", kubectl.kubeconfig]
        return subprocess.run(command, env={}, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout

    def uids():
        objects = kubectl.json("get", CRD, "widget/gear", "configmap/gear-companion")["items"]
        assert not any("deletionTimestamp" in each["metadata"] for each in objects)
        return [each["metadata"]["uid"] for each in objects]

    def reconcile(name):
        kubectl("create", "-f", "-", stdin=widget(name))
        kubectl("wait", "--for=create", f"configmap/{name}-companion", PATIENCE)
        # kopf writes this when its handler has ended.
        handled = r"{.metadata.annotations.kopf\.zalando\.org/last-handled-configuration}"
        kubectl("wait", f"--for=jsonpath={handled}", f"widget/{name}", PATIENCE)

    kubectl("apply", "-f", HERE.parents[1] / "examples/widgets/crd.yaml")
    command = [sys.executable, "-m", "kopf", "run", "--standalone", "--namespace=default", HERE / "kopf_operator.py"]
    with subprocess.Popen(command, env=kubectl.environment) as operator:
        try:
            reconcile("gear")
            before = uids()

            # The operator's finalizer holds the Widget until there is a go-ahead.
            kubectl("delete", CRD, "--wait=false")
            kubectl("wait", "--for=jsonpath={.metadata.deletionTimestamp}", "widget/gear", PATIENCE)
            assert "had already run" not in undelete()
            assert uids() == before
            reconcile("second")

            kubectl("create", "configmap", "go-ahead")
            kubectl("delete", CRD, PATIENCE)
            kubectl("wait", "--for=delete", "configmap/gear-companion", "configmap/second-companion", PATIENCE)
            kubectl("delete", "configmap/gear-farewell")
            assert "kopf.zalando.org/KopfFinalizerMarker, on 2 objects" in undelete()
            assert uids() == before
            reconcile("third")

            # Its finalizer and the collector both work on what came back.
            kubectl("delete", "widget/gear", PATIENCE)
            kubectl("wait", "--for=delete", "configmap/gear-companion", PATIENCE)
            kubectl("get", "configmap/gear-farewell")
            assert operator.poll() is None
        finally:
            operator.kill()
