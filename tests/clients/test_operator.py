"""The kube-rs operator of examples/operator, whose binary CRDLITE_EXAMPLE_OPERATOR names."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

MANIFESTS = Path(__file__).parents[2] / "examples/operator/manifests.yaml"
PATIENCE = "--timeout=120s"


def website(image):
    return {
        "apiVersion": "example.com/v1",
        "kind": "Website",
        "metadata": {"name": "blog"},
        "spec": {"image": image},
    }


def test_it_leads_as_a_service_account_and_its_deployment_is_collected(kubectl, tmp_path):
    kubectl("apply", "-f", MANIFESTS)
    settings = yaml.safe_load(kubectl.kubeconfig.read_text())
    settings["users"][0]["user"] = {"token": kubectl("create", "token", "website-operator").strip()}
    kubeconfig = tmp_path / "operator.kubeconfig"
    kubeconfig.write_text(yaml.safe_dump(settings))

    @contextmanager
    def operator(identity):
        with subprocess.Popen(
            [os.environ["CRDLITE_EXAMPLE_OPERATOR"], kubeconfig, identity], env={}
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def wait_for(name, path, value):
        kubectl("wait", name, "--for=create", PATIENCE)
        kubectl("wait", name, f"--for=jsonpath={{{path}}}={value}", PATIENCE)

    def reconciled_by(identity, image):
        wait_for("lease/website-operator", ".spec.holderIdentity", identity)
        kubectl("apply", "-f", "-", stdin=website(image))
        wait_for("deployment/blog", ".spec.template.spec.containers[0].image", image)

    with operator("first") as first:
        reconciled_by("first", "nginx:1")
        with operator("second"):
            first.send_signal(signal.SIGINT)
            assert first.wait(120) == 0
            reconciled_by("second", "nginx:2")
            wait_for("website/blog", ".status.observedGeneration", 2)

            kubectl("delete", "website/blog")
            kubectl("wait", "--for=delete", "deployment/blog", PATIENCE)
