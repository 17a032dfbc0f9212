"""Helm's life cycle on the chart that `helm create` writes, with a CRD and an instance added."""

import json
import shutil
import subprocess
from pathlib import Path

WIDGET_CRD = Path(__file__).parents[2] / "examples/widgets/crd.yaml"
WIDGET = """
apiVersion: example.com/v1
kind: Widget
metadata:
  name: {{ .Release.Name }}
spec:
  size: {{ .Values.replicaCount }}
"""


def test_install_upgrade_rollback_uninstall(kubectl, tmp_path):
    def helm(*arguments):
        command = ["helm", "--kubeconfig", kubectl.kubeconfig, "--namespace", "shop", *arguments]
        result = subprocess.run(
            command,
            cwd=tmp_path,
            env=kubectl.environment,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def installed():
        kinds = "deployments,services,serviceaccounts,widgets,ingresses,horizontalpodautoscalers"
        return {item["kind"]: item for item in kubectl.json("-n", "shop", "get", kinds)["items"]}

    helm("create", "web")
    (tmp_path / "web/crds").mkdir()
    shutil.copy(WIDGET_CRD, tmp_path / "web/crds")
    (tmp_path / "web/templates/widget.yaml").write_text(WIDGET)

    helm("install", "web", "./web", "--create-namespace")
    first = installed()
    assert set(first) == {"Deployment", "Service", "ServiceAccount", "Widget"}
    assert first["Widget"]["spec"]["size"] == 1

    changes = "replicaCount=3,image.tag=2,service.type=NodePort,ingress.enabled=true,autoscaling.enabled=true"
    helm("upgrade", "web", "./web", "--set", changes)
    second = installed()
    assert set(second) - set(first) == {"Ingress", "HorizontalPodAutoscaler"}
    assert second["Widget"]["spec"]["size"] == 3
    assert second["Deployment"]["spec"]["template"]["spec"]["containers"][0]["image"] == "nginx:2"
    assert second["Service"]["spec"]["clusterIP"] == first["Service"]["spec"]["clusterIP"]
    assert second["Service"]["spec"]["ports"][0]["nodePort"] >= 30000

    helm("rollback", "web", "1")
    specs = [
        {kind: item.get("spec") for kind, item in state.items()} for state in (installed(), first)
    ]
    assert specs[0] == specs[1]
    history = json.loads(helm("history", "web", "--output", "json"))
    assert [release["status"] for release in history] == ["superseded", "superseded", "deployed"]

    helm("uninstall", "web", "--wait")
    assert installed() == {}
    assert kubectl.json("-n", "shop", "get", "secrets")["items"] == []
