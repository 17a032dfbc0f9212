"""The alert rules and the dashboard, checked with promtool."""

import json
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ALERTS = ROOT / "deploy/alerts.yaml"
DASHBOARD = ROOT / "deploy/dashboard.json"


def test_each_alert_fires_in_trouble_and_only_then():
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", ALERTS], check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml")], check=True)


def test_the_dashboard_has_valid_queries(tmp_path):
    targets = [target for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]]
    rules = [{"record": f"query{number}", "expr": target["expr"]} for number, target in enumerate(targets)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yaml"], check=True)


def test_both_use_only_metrics_that_the_manual_lists():
    listed = set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE))
    used = re.findall(r"\b(?:crdlite|apiserver|process|leader)_\w+", ALERTS.read_text() + DASHBOARD.read_text())
    assert used
    assert {re.sub("_(bucket|count)$", "", name) for name in used} <= listed
