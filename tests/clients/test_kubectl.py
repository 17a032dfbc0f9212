"""kubectl's own commands on built-in kinds: protobuf bodies, strategic merge, tables and reviews."""

import base64
import json

import yaml


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def test_create_commands(kubectl):
    kubectl("create", "namespace", "shop")
    kubectl("-n", "shop", "create", "configmap", "settings", "--from-literal", "colour=blue")
    kubectl("-n", "shop", "create", "secret", "generic", "login", "--from-literal", "password=é1")
    kubectl("-n", "shop", "create", "deployment", "web", "--image", "nginx:1", "--replicas", "2")

    objects = kubectl.json("-n", "shop", "get", "configmaps,secrets,deployments")
    settings, login, web = objects["items"]
    assert settings["data"] == {"colour": "blue"}
    assert base64.b64decode(login["data"]["password"]).decode() == "é1"
    assert web["spec"]["strategy"]["type"] == "RollingUpdate"
    header, row = kubectl("-n", "shop", "get", "deployments").splitlines()
    assert header.split() == ["NAME", "READY", "UP-TO-DATE", "AVAILABLE", "AGE"]
    assert row.split()[:4] == ["web", "0/2", "0", "0"]

    kubectl("delete", "namespace", "shop")
    assert kubectl.json("get", "configmaps,secrets,deployments", "-A")["items"] == []


def test_apply_of_a_kustomization_and_diff(kubectl, tmp_path):
    web = kubectl.json("create", "deployment", "web", "--image", "nginx:1", "--dry-run=client")
    (tmp_path / "web.json").write_text(json.dumps(web))

    def kustomize(tag):
        kustomization = {
            "resources": ["web.json"],
            "namePrefix": "test-",
            "images": [{"name": "nginx", "newTag": tag}],
        }
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))

    kustomize("2")
    assert kubectl("apply", "-k", tmp_path) == "deployment.apps/test-web created\n"
    assert kubectl("diff", "-k", tmp_path) == ""
    kubectl("set", "env", "deployment/test-web", "ADDED=by-hand")

    kustomize("3")
    difference = kubectl.run("diff", "-k", tmp_path)
    assert difference.returncode == 1, difference.stderr
    changed = [line.split() for line in difference.stdout.splitlines() if "image: " in line]
    assert [(line[0], line[-1]) for line in changed] == [("-", "nginx:2"), ("+", "nginx:3")]
    applied = kubectl.run("apply", "-k", tmp_path)
    assert (applied.stdout, applied.stderr) == ("deployment.apps/test-web configured\n", "")
    [container] = kubectl.json("get", "deployment/test-web")["spec"]["template"]["spec"][
        "containers"
    ]
    assert container["image"] == "nginx:3"
    assert container["env"] == [{"name": "ADDED", "value": "by-hand"}]


def test_apply_of_a_list(kubectl):
    def apply(*items):
        listed = {"apiVersion": "v1", "kind": "List", "items": items}
        return kubectl.run("apply", "-f", "-", stdin=listed)

    created = apply(config_map("a", x="1", y="2"), config_map("b"))
    assert created.stdout == "configmap/a created\nconfigmap/b created\n", created.stderr
    assert apply(config_map("a", x="3")).stdout == "configmap/a configured\n"
    assert kubectl.json("get", "configmap/a")["data"] == {"x": "3"}
    assert 'unknown field "dta"' in apply(config_map("c") | {"dta": {}}).stderr


def test_scale_and_wait(kubectl):
    kubectl("create", "deployment", "web", "--image", "nginx:1")
    kubectl("scale", "deployment/web", "--replicas", "3")
    stale = kubectl.refused("scale", "deployment/web", "--current-replicas", "1", "--replicas", "5")
    assert "Expected replicas to be 1, was 3" in stale
    kubectl("scale", "deployment/web", "--current-replicas", "3", "--replicas", "4")
    kubectl("wait", "deployment/web", "--for", "jsonpath={.spec.replicas}=4")

    available = ("wait", "deployment/web", "--for", "condition=Available")
    assert "condition not met" in kubectl.refused(*available, "--timeout", "0s")
    with kubectl.start(*available, "--timeout", "120s") as waiting:
        status = {"observedGeneration": 3, "conditions": [{"type": "Available", "status": "True"}]}
        kubectl(
            "patch",
            "deployment/web",
            "--subresource",
            "status",
            "-p",
            json.dumps({"status": status}),
        )
        assert waiting.communicate() == ("deployment.apps/web condition met\n", "")


def test_describe_and_events(kubectl):
    web = kubectl.json("create", "deployment", "web", "--image", "nginx:1")
    for name, about in [("one", web["metadata"]["uid"]), ("other", "another-uid")]:
        regarding = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default"}
        event = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": name},
            "regarding": regarding | {"name": "web" if name == "one" else "db", "uid": about},
            "eventTime": "2026-01-02T03:04:05.000000Z",
            "type": "Warning",
            "reason": "Stalled",
            "action": "Sync",
            "note": f"note of {name}",
            "reportingController": "example.com/operator",
            "reportingInstance": "operator-1",
        }
        kubectl("create", "-f", "-", stdin=event)

    described = kubectl("describe", "deployment/web")
    assert "nginx:1" in described
    for shown in (described, kubectl("events", "--for", "deployment/web")):
        assert "note of one" in shown
        assert "note of other" not in shown
    assert "note of other" in kubectl("get", "events")


def test_auth_can_i(kubectl):
    kubectl("create", "serviceaccount", "robot")
    kubectl("create", "role", "reader", "--verb", "get,list", "--resource", "configmaps")
    kubectl(
        "create", "rolebinding", "reader", "--role", "reader", "--serviceaccount", "default:robot"
    )
    kubectl("create", "clusterrolebinding", "ann", "--clusterrole", "view", "--user", "ann")
    robot = ("--token", kubectl("create", "token", "robot").strip())

    cases = [
        ((), "delete nodes", "yes"),
        (robot, "list configmaps", "yes"),
        (robot, "list configmaps -n kube-system", "no"),
        (robot, "delete configmaps", "no"),
        (robot, "get /metrics", "no"),
        (("--as", "ann"), "watch deployments -A", "yes"),
        (("--as", "ann"), "get secrets", "no"),
    ]
    for who, question, answer in cases:
        assert kubectl.run(*who, "auth", "can-i", *question.split()).stdout == f"{answer}\n", (
            question
        )
    rows = [
        line.split(maxsplit=3) for line in kubectl(*robot, "auth", "can-i", "--list").splitlines()
    ]
    assert ["configmaps", "[]", "[]", "[get list]"] in rows
    assert "system:serviceaccount:default:robot" in kubectl(*robot, "auth", "whoami")
    assert 'cannot list resource "secrets"' in kubectl.refused(*robot, "get", "secrets")
