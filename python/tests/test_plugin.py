"""The installed wheel: its fixture, each control, and the end of the server with its parent."""

import os
import select
import subprocess
import sys
from pathlib import Path

import pytest
from crdlite import CrdliteError, Server
from kubernetes import client, config, watch

pytest_plugins = ["pytester"]

EXAMPLE = Path(__file__).parents[2] / "examples/widgets"
WIDGETS = ("example.com", "v1", "default", "widgets")


@pytest.fixture
def api(crdlite):
    crdlite.apply(EXAMPLE)
    settings = client.Configuration()
    config.load_kube_config(crdlite.kubeconfig, client_configuration=settings)
    settings.retries = 0
    with client.ApiClient(settings) as connection:
        yield client.CustomObjectsApi(connection)


def widget(name):
    metadata = {"name": name}
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}}


def names(api):
    return [item["metadata"]["name"] for item in api.list_namespaced_custom_object(*WIDGETS)["items"]]


@pytest.mark.parametrize("name", ["one", "two", "three", "four"])
def test_each_test_has_its_own_server(crdlite, api, name):
    crdlite.apply(widget(name))
    assert names(api) == sorted(["gear", name])


def test_advance_ends_a_grace_period(crdlite, api):
    definitions = client.ApiextensionsV1Api(api.api_client)
    annotations = {"lifecycle.crdlite/grace-period-seconds": "30"}
    definitions.patch_custom_resource_definition(
        "widgets.example.com", {"metadata": {"annotations": annotations}}
    )
    crdlite.apply(widget("slow"))
    api.delete_namespaced_custom_object(*WIDGETS, "slow")
    crdlite.advance(29.5)
    assert "slow" in names(api)
    crdlite.advance(0.5)
    assert "slow" not in names(api)


def test_faults_are_used_up_and_logged(crdlite, api):
    crdlite.inject(code=500, verb="list", resource="widgets", times=2)
    crdlite.inject(code=429, verb="get")
    for _ in range(2):
        with pytest.raises(client.ApiException):
            names(api)
    crdlite.clear_faults()
    api.get_namespaced_custom_object(*WIDGETS, "gear")
    seen = [(request["verb"], request["name"], request["code"]) for request in crdlite.requests()]
    assert seen == [("list", "", 500), ("list", "", 500), ("get", "gear", 200)]
    crdlite.clear_requests()
    assert crdlite.requests() == []


def test_watches_drop_and_expire(crdlite, api):
    version = api.list_namespaced_custom_object(*WIDGETS)["metadata"]["resourceVersion"]
    options = {"resource_version": version, "timeout_seconds": 3600, "_request_timeout": 60}
    stream = api.list_namespaced_custom_object(*WIDGETS, watch=True, _preload_content=False, **options)
    crdlite.drop_watches()
    assert stream.read() == b""
    crdlite.compact()
    with pytest.raises(client.ApiException) as expired:
        next(watch.Watch().stream(api.list_namespaced_custom_object, *WIDGETS, **options))
    assert expired.value.status == 410


def test_a_restart_keeps_the_data(crdlite, api):
    for name in ("one", "two"):
        crdlite.apply(widget(name))
        crdlite.restart()
    assert names(api) == ["gear", "one", "two"]


def test_a_wait_that_times_out_names_the_finalizer(crdlite, api):
    api.delete_namespaced_custom_object(*WIDGETS, "gear")
    with pytest.raises(CrdliteError, match="example.com/backup"):
        crdlite.wait_deleted("widgets/gear", timeout=0.01)


def test_mistakes_are_explained(crdlite):
    with pytest.raises(CrdliteError, match="absent.yaml: No such file"):
        crdlite.apply("absent.yaml")
    with pytest.raises(CrdliteError, match="negative"):
        crdlite.advance(-1)
    with pytest.raises(CrdliteError, match="neither a code nor a delay"):
        crdlite.inject(verb="get")
    with pytest.raises(CrdliteError, match="--no-such-flag"):
        Server(["--no-such-flag"])


def test_it_ignores_a_developers_settings_and_leaves_no_files(monkeypatch, tmp_path):
    monkeypatch.setenv("CRDLITE_DATABASE", str(tmp_path / "precious.db"))
    with Server(["--plain-http"]) as server:
        server.settle()
    assert not Path(server.kubeconfig).parent.exists()
    assert list(tmp_path.iterdir()) == []


def test_the_ini_option_applies_manifests(pytester):
    pytester.makeini(f"[pytest]\ncrdlite_apply = {EXAMPLE}/crd.yaml")
    pytester.makepyfile(f"def test_it(crdlite): crdlite.apply({widget('one')})")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_the_ini_option_sets_the_kubernetes_version(pytester):
    pytester.makeini("[pytest]\ncrdlite_kubernetes_version = 1.36")
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "1st"}, "spec": {"clusterIP": "None"}}
    pytester.makepyfile(f"def test_it(crdlite): crdlite.apply({service})")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    pytester.makeini("[pytest]")
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["*--kubernetes-version=1.36 or later*"])


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="waiting for a grandchild needs Linux")
def test_the_server_ends_when_its_parent_is_killed(tmp_path):
    script = "import crdlite; s = crdlite.Server(); print(s._process.pid, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as parent:
        server = os.pidfd_open(int(parent.stdout.readline()))
        assert select.select([server], [], [], 0)[0] == []
        parent.kill()
    assert select.select([server], [], [], 60)[0] == [server]
    os.close(server)


def test_no_client_reaches_the_developers_cluster(pytester, monkeypatch):
    pytester.makepyfile("""
        import os, subprocess, sys
        import pytest
        from crdlite import Server
        from kubernetes import client, config

        # As an operator's module does when it is imported.
        config.load_kube_config()
        DEVELOPERS = os.environ["KUBECONFIG"]
        OPERATOR = "from kubernetes import client, config; config.load_config(); client.CoreV1Api().list_namespace()"

        def listed(server):
            return [request["resource"] for request in server.requests()].count("namespaces")

        @pytest.fixture(scope="session")
        def started_early():
            return os.environ["KUBECONFIG"]

        def test_every_way_to_the_default_cluster(started_early, crdlite):
            assert started_early == os.devnull
            assert not {"KUBERNETES_SERVICE_HOST", "HELM_KUBECONTEXT"} & set(os.environ)
            client.CoreV1Api().list_namespace()
            config.load_kube_config()
            client.CoreV1Api().list_namespace()
            client.CoreV1Api(config.new_client_from_config()).list_namespace()
            subprocess.run([sys.executable, "-c", OPERATOR], check=True)
            assert listed(crdlite) == 4

        @pytest.fixture(scope="class")
        def shared():
            with Server() as server, server.as_default_cluster():
                yield server

        class TestAWiderScope:
            def test_the_tests_own_server_comes_first(self, shared, crdlite):
                client.CoreV1Api().list_namespace()
                assert (listed(shared), listed(crdlite)) == (0, 1)

            def test_the_shared_one_comes_back(self, shared):
                client.CoreV1Api().list_namespace()
                assert listed(shared) == 1

        def test_other_tests_keep_their_settings():
            assert os.environ["KUBECONFIG"] == config.KUBE_CONFIG_DEFAULT_LOCATION == DEVELOPERS
            assert os.environ["HELM_KUBECONTEXT"] == "production"
    """)
    with Server() as developers:
        monkeypatch.setenv("KUBECONFIG", developers.kubeconfig)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", developers.url.rpartition(":")[2])
        monkeypatch.setenv("HELM_KUBECONTEXT", "production")
        pytester.runpytest_subprocess().assert_outcomes(passed=4)
        assert developers.requests() == []
