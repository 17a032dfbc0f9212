"""The controls that concern an operator, their async form, and the values that they take."""

import asyncio
import json
import ssl
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import urllib3
from crdlite import AsyncControls, CrdliteError, NotConvergedError, Server
from crdlite._controls import Controls
from kubernetes import client, config

EXAMPLE = Path(__file__).parents[2] / "examples/widgets"
WIDGETS = ("example.com", "v1", "default", "widgets")


def connect(kubeconfig):
    settings = client.Configuration()
    config.load_kube_config(kubeconfig, client_configuration=settings)
    settings.retries = 0
    return client.CustomObjectsApi(client.ApiClient(settings))


def widget(name, **more):
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 1}, **more}


def test_each_control_has_an_async_form():
    def public(owner):
        return {name for name in vars(owner) if not name.startswith("_")}

    assert public(AsyncControls) == public(Controls)


def test_an_awaited_control_lets_the_operator_run(crdlite):
    crdlite.apply(EXAMPLE)

    async def operator():
        await asyncio.sleep(0.05)
        await crdlite.aio.seed(widget("new", status={"ready": True}))

    async def test():
        running = asyncio.create_task(operator())
        with pytest.raises(CrdliteError, match="blocked the event loop"):
            crdlite.wait_for("widgets/new", "self.status.ready", timeout=0.1)
        found = await crdlite.aio.wait_for("widgets/new", "self.status.ready", timeout=timedelta(minutes=1))
        await running
        return found

    assert asyncio.run(test())["status"] == {"ready": True}


def test_models_lists_and_times_are_taken(crdlite):
    metadata = client.V1ObjectMeta(name="model")
    model = client.V1ConfigMap(api_version="v1", kind="ConfigMap", metadata=metadata, binary_data={"a": "Yg=="})
    noon = datetime(2030, 1, 2, 12, tzinfo=timezone.utc)
    plain = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plain"}, "data": {"at": noon}}
    crdlite.apply([model, (one for one in [plain, None])], [EXAMPLE])
    crdlite.wait_for("cm/model", "self.binaryData.a == 'Yg=='", timeout=0)
    crdlite.wait_for("cm/plain", "self.data.at == '2030-01-02T12:00:00Z'", timeout=0)
    crdlite.wait_for("widgets/gear", "true", timeout=0)
    with pytest.raises(TypeError, match="not int"):
        crdlite.apply(7)


def test_a_snapshot_starts_others_and_a_running_clock_advances(crdlite):
    def created(server, name):
        server.apply(widget(name))
        stamp = server.wait_for(f"widgets/{name}", "true")["metadata"]["creationTimestamp"]
        return datetime.fromisoformat(stamp.replace("Z", "+00:00"))

    crdlite.apply(EXAMPLE)
    with Server(snapshot=crdlite.snapshot(), running_clock=True) as copy:
        before = created(copy, "before")
        copy.advance(timedelta(hours=2))
        assert created(copy, "after") - before >= timedelta(hours=2)
    with pytest.raises(CrdliteError, match="never existed"):
        crdlite.wait_deleted("widgets/before")


def test_a_misspelt_fault_is_refused_or_fails_the_stop():
    server = Server([f"--apply={EXAMPLE}"])
    with pytest.raises(CrdliteError, match='did you mean "widgets.example.com"'):
        server.inject(code=500, resource="wigdets")
    server.inject(code=500, resource="sprockets")
    with pytest.raises(CrdliteError, match='no type "sprockets" was ever served'):
        server.stop()
    assert not Path(server.kubeconfig).exists()


def test_a_lost_reply_follows_the_commit(crdlite):
    crdlite.apply(EXAMPLE)
    api = connect(crdlite.kubeconfig)
    crdlite.inject(lose_reply=True, verb="create", skip=1)
    api.create_namespaced_custom_object(*WIDGETS, widget("first"))
    with pytest.raises(urllib3.exceptions.HTTPError):
        api.create_namespaced_custom_object(*WIDGETS, widget("second"))
    crdlite.wait_for("widgets/second", "true", timeout=0)


def test_an_account_gets_a_kubeconfig_and_a_report(crdlite):
    crdlite.apply(EXAMPLE, {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "operator"}})
    with pytest.raises(client.ApiException):
        connect(crdlite.kubeconfig_for("default/operator")).list_namespaced_custom_object(*WIDGETS)
    crdlite.wait_idle("default/operator", quiet=timedelta(milliseconds=10))
    report = crdlite.rbac_report("default/operator")
    assert [(right["verb"], right["resource"]) for right in report.denied] == [("list", "widgets")]
    assert (report.unused, report.cluster_role["rules"]) == ([], [])


def test_a_write_after_a_touch_is_not_converged(crdlite):
    crdlite.apply(EXAMPLE)
    api = connect(crdlite.kubeconfig)
    version = api.list_namespaced_custom_object(*WIDGETS)["metadata"]["resourceVersion"]
    events = api.list_namespaced_custom_object(*WIDGETS, watch=True, resource_version=version, _preload_content=False)

    def operator():
        events.readline()
        api.patch_namespaced_custom_object(*WIDGETS, "gear", {"spec": {"size": 4}})

    threading.Thread(target=operator, daemon=True).start()
    with pytest.raises(NotConvergedError, match="spec.size: 3 -> 4"):
        crdlite.assert_converged(quiet=1)


def test_a_webhook_needs_one_line(crdlite):
    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            review["response"] = {"uid": review["request"]["uid"], "allowed": False, "status": {"message": "too small"}}
            answer = json.dumps(review).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    crdlite.apply(EXAMPLE)
    with HTTPServer(("127.0.0.1", 0), Refuse) as hook:
        files = crdlite.validating_webhook("widgets", f"https://127.0.0.1:{hook.server_port}/")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(files.certificate, files.key)
        hook.socket = tls.wrap_socket(hook.socket, server_side=True)
        threading.Thread(target=hook.handle_request, daemon=True).start()
        with pytest.raises(CrdliteError, match="too small"):
            crdlite.apply(widget("tiny"))


def test_a_job_is_held_and_released():
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "backup"}, "spec": {"template": {"spec": pod}}}
    with Server(simulate_workloads=True) as server:
        server.hold_workload("jobs/backup")
        server.apply(job)
        server.wait_for("jobs/backup", "self.status.ready == 1")
        server.release_workload("jobs/backup")
        server.wait_for("jobs/backup", "self.status.succeeded == 1", timeout=0)
