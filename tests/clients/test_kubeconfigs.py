"""The commands read a kubeconfig as kubectl does."""

import base64
import json
import subprocess
import sys

import pytest
import yaml
from reference import HOLD, changed_kubeconfig, path_of
from stand_ins import tunnel

QUESTION = "crdlite why ns/kube-system"
ANSWER = "ns/kube-system: not being deleted"
EXEC = "client.authentication.k8s.io/v1"
PLUGIN = f"""#!{sys.executable}
import json, os, pathlib, sys
calls = pathlib.Path(sys.argv[1])
token = os.environ["TOKEN" if calls.exists() else "FIRST_TOKEN"]
with calls.open("a") as log:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=log)
print(json.dumps({{"apiVersion": "{EXEC}", "kind": "ExecCredential", "status": {{"token": token}}}}))
"""


@pytest.fixture
def kubeconfig(reference, tmp_path):
    return lambda **changes: changed_kubeconfig(reference.config, tmp_path / "config", **changes)


def test_ways_to_trust_the_server(reference, kubeconfig):
    # The reference's certificate is its own authority, so every one of these pins the leaf.
    wrapped = base64.encodebytes(reference.certificate.encode()).decode()
    without_authority = {"certificate-authority": None}
    asked = []
    with tunnel(reference, asked) as proxy:
        for cluster in (
            without_authority | {"certificate-authority-data": wrapped},
            without_authority | {"insecure-skip-tls-verify": True},
            {"proxy-url": proxy},
        ):
            assert ANSWER in reference.output(QUESTION, KUBECONFIG=kubeconfig(cluster=cluster))
    assert set(asked) == {f"127.0.0.1:{reference.port}"}
    for cluster, want in (
        (without_authority, "certificate"),
        ({"tls-server-name": "other.example.com"}, "certificate"),
        ({"insecure-skip-tls-verify": True}, "has both"),
    ):
        assert want in reference.error(QUESTION, KUBECONFIG=kubeconfig(cluster=cluster))


@pytest.mark.parametrize("is_first_refused", [False, True])
def test_a_credential_plugin(reference, kubeconfig, tmp_path, is_first_refused):
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o700)
    tokens = {"TOKEN": reference.token, "FIRST_TOKEN": "revoked" if is_first_refused else reference.token}
    plugin = {
        "apiVersion": EXEC,
        "command": "./plugin",
        "args": [str(tmp_path / "calls")],
        "env": [{"name": name, "value": value} for name, value in tokens.items()],
        "provideClusterInfo": True,
        "interactiveMode": "IfAvailable",
    }
    assert ANSWER in reference.output(QUESTION, KUBECONFIG=kubeconfig(user={"token": None, "exec": plugin}))
    calls = [json.loads(line)["spec"] for line in (tmp_path / "calls").read_text().splitlines()]
    assert len(calls) == 1 + is_first_refused
    assert (calls[0]["cluster"]["server"], calls[0]["interactive"]) == (reference.server, False)


def test_tokens_from_a_file_and_from_an_auth_provider(reference, kubeconfig, tmp_path):
    (tmp_path / "token").write_text(f"{reference.token}\n")
    provider = {"name": "oidc", "config": {"id-token": reference.token}}
    for user in {"tokenFile": "token"}, {"auth-provider": provider}:
        assert ANSWER in reference.output(QUESTION, KUBECONFIG=kubeconfig(user={"token": None} | user))


def test_a_plugins_certificate_is_asked_for_again_when_it_has_expired(reference, serve, tmp_path):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:false"
    for flags in "-subj /CN=ca -keyout ca.key -out ca.crt", f"-subj /O=system:masters/CN=ann -keyout key -out crt {signed}":
        subprocess.run(f"{request} {flags}".split(), cwd=tmp_path, check=True, capture_output=True)
    status = {
        "clientCertificateData": (tmp_path / "crt").read_text(),
        "clientKeyData": (tmp_path / "key").read_text(),
        "expirationTimestamp": "2000-01-01T00:00:00Z",
    }
    credential = json.dumps({"apiVersion": f"{EXEC}beta1", "kind": "ExecCredential", "status": status})
    script = 'echo called >&2; printf %s "$0"'
    user = {"token": None, "exec": {"apiVersion": f"{EXEC}beta1", "command": "sh", "args": ["-c", script, credential]}}
    with serve("--client-ca-file", tmp_path / "ca.crt") as kubectl:
        config = yaml.safe_load(kubectl.kubeconfig.read_text())
        result = reference.run(QUESTION, KUBECONFIG=changed_kubeconfig(config, tmp_path / "config", user=user))
    assert ANSWER in result.stdout and result.stderr.count("called") > 1, result


@pytest.mark.parametrize(
    ("plugin", "want"),
    [
        ({"command": "absent-plugin", "installHint": "Get it from your cloud."}, "not installed\nGet it from"),
        ({"command": "false"}, "failed with exit status: 1"),
        ({"command": "echo", "args": ["secret"]}, "gave no ExecCredential"),
        ({"command": "true", "interactiveMode": "Always"}, "needs a terminal"),
    ],
)
def test_a_credential_plugin_that_fails(reference, kubeconfig, plugin, want):
    user = {"token": None, "exec": {"apiVersion": EXEC} | plugin}
    error = reference.error(QUESTION, KUBECONFIG=kubeconfig(user=user))
    assert want in error and "secret" not in error


def test_contexts_the_usual_file_and_kubectl_crdlite(reference, tmp_path):
    space = reference.namespace("plugin")
    reference.make("ConfigMap", space, "a", finalizers=[HOLD])
    reference("DELETE", path_of("ConfigMap", space, "a"))
    [current] = reference.config["contexts"]
    contexts = [current, {"name": "team", "context": current["context"] | {"namespace": space}}]
    usual = tmp_path / ".kube/config"
    usual.parent.mkdir()
    usual.write_text(json.dumps(reference.config | {"contexts": contexts}))
    at_home = {"HOME": tmp_path, "KUBECONFIG": None}

    assert ANSWER in reference.output(QUESTION, **at_home)
    assert 'no context "other"' in reference.error(f"{QUESTION} --context other", **at_home)
    release = f"crdlite release cm/a -n {space} --finalizer {HOLD} --reason test"
    assert "cannot read the kubeconfig crdlite.kubeconfig" in reference.error(release, **at_home)
    assert "Usage: kubectl crdlite why" in reference.output("kubectl crdlite why --help", **at_home)
    remedy = reference.output("kubectl crdlite why cm/a --context team", **at_home).splitlines()[-1].strip()
    assert remedy.startswith("kubectl crdlite release") and remedy.endswith(f"--kubeconfig {usual} --context team")
    reference.output(remedy, **at_home)
    assert not reference.exists(path_of("ConfigMap", space, "a"))
