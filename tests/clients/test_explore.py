"""`crdlite explore` on the operators of examples/explore. CRDLITE_EXAMPLE_EXPLORE names the binary of the Rust one."""

import json
import os
import select
import signal
import subprocess
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/explore"
PATIENCE_SECONDS = 600


def command(*flags, scenario=EXAMPLE / "scenario.yaml"):
    return [os.environ["CRDLITE_BIN"], "explore", "--apply", EXAMPLE / "crd.yaml", "--scenario", scenario, *flags]


def explore(operator, bug, *flags):
    program = {
        "kube-rs": [os.environ["CRDLITE_EXAMPLE_EXPLORE"], bug],
        "kopf": ["kopf", "run", "--standalone", "--namespace", "default", EXAMPLE / "queues.py"],
    }[operator]
    result = subprocess.run(
        command("--output", "json", *flags, "--", *program),
        env={"PATH": os.environ["PATH"], "BUG": bug},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        check=False,
    )
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == (1 if report["findings"] else 0), result.stderr
    return report


@pytest.mark.parametrize(("operator", "runs"), [("kube-rs", 40), ("kopf", 30)])
def test_nothing_is_found_in_a_correct_operator(operator, runs):
    report = explore(operator, "none", "--jobs", "2")
    assert report["findings"] == []
    assert report["runs"] - len(report["notReached"]) >= runs


@pytest.mark.parametrize(
    ("operator", "bug", "plan", "kind", "words"),
    [
        ("kube-rs", "trusts-status", "lost-reply", "duplicate", "configmaps/mail-worker-* in default"),
        ("kube-rs", "trusts-cache", "stale", "duplicate", "configmaps/mail-worker-* in default"),
        ("kube-rs", "releases-early", "crash", "leak", "configmaps/mail in kube-public"),
        ("kube-rs", "needs-entry", "crash", "stuck-deletion", "example.com/entry"),
        ("kube-rs", "ignores-conflict", "conflict", "wrong-field", "data.size"),
        ("kube-rs", "counts-passes", "crash", "endless-writing", "queues.example.com/mail"),
        ("kopf", "creates-blindly", "lost-reply", "duplicate", "configmaps/mail-worker-* in default"),
        ("kopf", "returns-early", "crash", "missing", "configmaps/mail in kube-public"),
    ],
)
def test_a_seeded_bug_is_found(operator, bug, plan, kind, words):
    [finding] = explore(operator, bug, "--plan", plan, "--patience", "1", "--fail-fast")["findings"]
    assert finding["kind"] == kind, finding
    assert words in json.dumps(finding["problems"])
    assert any("the operator" in line and not line.startswith("--") for line in finding["timeline"])


def test_an_id_replays_its_run_alone():
    run = "crash-after:3:patch:queues.example.com:1"
    report = explore("kube-rs", "releases-early", "--patience", "1", "--replay", run)
    assert (report["runs"], [finding["id"] for finding in report["findings"]]) == (1, [run])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_is_left_behind(how, tmp_path):
    # The pipe ends when the last process that has it open does.
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    operator = ["sh", "-c", 'exec 3>"$0"; sleep 600 & echo started >&3; wait', pipe]
    environment = {"PATH": os.environ["PATH"], "TMPDIR": tmp_path}
    with subprocess.Popen(command("--", *operator), env=environment) as explorer, pipe.open("rb", buffering=0) as held:
        assert held.readline() == b"started\n"
        explorer.send_signal(how)
        assert select.select([held], [], [], 60)[0] and held.read() == b""


@pytest.mark.parametrize(
    ("steps", "operator", "words"),
    [
        ("- aply: small.yaml", "true", "unknown field `aply`"),
        ("- {advance: 1, delete: queues/mail}", "true", "step 1: expected one of"),
        ("- apply: absent.yaml", "true", "absent.yaml: No such file"),
        ("\ufeff- advance: 1\r\n", "no-such-program", "cannot start no-such-program"),
        ("- advance: 1", "false", "the operator ended before any fault"),
    ],
)
def test_mistakes_are_explained(steps, operator, words, tmp_path):
    scenario = tmp_path / "scenario.yaml"
    scenario.write_text(steps)
    result = subprocess.run(command("--", operator, scenario=scenario), capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr
