"""The commands against Kubernetes itself: `why` finds each root cause, and its remedy frees the object."""

import base64
import json
from contextlib import contextmanager

import pytest
from reference import (
    ADMISSION,
    CRDS,
    HOLD,
    NAMESPACES,
    changed_kubeconfig,
    definition,
    invented_owner,
    path_of,
    until,
)
from stand_ins import admission_webhook, dead_webhook, relay

FOREGROUND = "?propagationPolicy=Foreground"
DENIAL = {"allowed": False, "status": {"message": "backups first"}}


def stuck(reference, namespace, name="a", kind="ConfigMap", **metadata):
    """The path of a new terminating object."""
    reference.make(kind, namespace, name, finalizers=[HOLD], **metadata)
    reference("DELETE", path_of(kind, namespace, name))
    return path_of(kind, namespace, name)


@contextmanager
def guarding(reference, namespace, operation, client_config, kind="validating"):
    """A webhook for the ConfigMaps of one namespace."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": [operation]}
    webhook = {
        "name": "guard.example.com",
        "clientConfig": client_config,
        "rules": [rule],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    configurations = f"{ADMISSION}/{kind}webhookconfigurations"
    reference("POST", configurations, {"metadata": {"name": namespace}, "webhooks": [webhook]})
    try:
        yield
    finally:
        reference("DELETE", f"{configurations}/{namespace}")


def test_a_stuck_namespace(reference):
    team = reference.namespace("team")
    for number in range(5):
        reference.make("Widget", team, f"w-{number}", finalizers=[HOLD])
    reference.make("ConfigMap", team, "free")
    reference("DELETE", f"{NAMESPACES}/team")
    text = reference.why("ns/team", "waits for 5 objects\n   └─ 5 widgets.example.com in team, such as w-0")
    assert f"finalizer {HOLD}, added by operator" in text
    assert "incomplete" not in text

    # Once the controller has said what is left, no other type is read.
    until(lambda: "SomeResourcesRemain" in str(reference("GET", f"{NAMESPACES}/team")))
    with relay(reference) as log:
        assert "5 widgets" in reference.output(f"crdlite why ns/team --server {log.url}")
    assert [path.split("?")[0] for _, path, *_ in log.requests if "limit=" in path] == [path_of("Widget", team)]

    reference.apply_remedies(text)
    reference.until_gone(f"{NAMESPACES}/team")
    records = json.loads(reference.output("crdlite release --log -n team -o json"))["items"]
    assert [(each["user"], each["object"]["name"]) for each in records] == [("admin", f"w-{n}") for n in range(5)]


def test_a_stuck_definition(reference):
    reference.define(definition("Gadget"))
    for number in range(4):
        reference.make("Gadget", "default", f"g-{number}", finalizers=[HOLD])
    preview = reference.output("crdlite preview crd/gadgets.example.com")
    assert "wait on 5 objects" in preview
    reference("DELETE", f"{CRDS}/gadgets.example.com")
    cleanup = "--finalizer customresourcecleanup.apiextensions.k8s.io --reason test"
    assert "strands 4 objects" in reference.error(f"crdlite release crd/gadgets.example.com {cleanup}")
    text = reference.why("crd/gadgets.example.com", "4 gadgets.example.com in default")
    assert "--instances" in text
    reference.apply_remedies(text)
    reference.until_gone(f"{CRDS}/gadgets.example.com")


def test_a_stuck_foreground_owner(reference):
    space = reference.namespace("foreground")
    owner = reference.make("ConfigMap", space, "owner")
    middle = reference.make("Secret", space, "middle", [owner])
    reference.make("Role", space, "blocker", [middle], [HOLD])
    reference.make("ConfigMap", space, "aside", [owner | {"blockOwnerDeletion": False}], [HOLD])
    reference.wait_for_collector("ConfigMap", "Secret", "Role")
    reference("DELETE", path_of("ConfigMap", space, "owner") + FOREGROUND)
    text = reference.why(f"cm/owner -n {space}", "blocker in foreground: terminating")
    assert "aside" not in text
    reference.apply_remedies(text)
    reference.until_gone(path_of("ConfigMap", space, "owner"))
    assert reference.exists(path_of("ConfigMap", space, "aside"))


def test_an_unavailable_aggregated_api(reference):
    spec = {"group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    service = {"service": {"name": "gone", "namespace": "default"}, "insecureSkipTLSVerify": True}
    new = {"metadata": {"name": "v1.metrics.example.com"}, "spec": spec | service}
    reference("POST", "/apis/apiregistration.k8s.io/v1/apiservices", new)
    for name in "empty-1", "empty-2":
        reference("DELETE", f"{NAMESPACES}/{reference.namespace(name)}")
    until(lambda: "DiscoveryFailed" in str(reference("GET", f"{NAMESPACES}/empty-1")))
    text = reference.why("ns/empty-1", 'metrics.example.com/v1 is unavailable: service/gone in "default"')
    assert "This may be incomplete:\n  metrics.example.com/v1: the API is unavailable" in text
    assert "2 namespaces, such as empty-1" in reference.output("crdlite why")
    assert "whatever could not be read" in reference.error(
        "crdlite release ns/empty-1 --finalizer kubernetes --reason test"
    )
    reference.apply_remedies(text)
    reference.until_gone(f"{NAMESPACES}/empty-1")


def test_a_dead_conversion_webhook(reference):
    space = reference.namespace("conversion")
    reference.define(definition("Mover", ("v1", "v2")))
    reference.make("Mover", space, "m")
    with dead_webhook() as dead:
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": dead}
        conversion = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
        reference("PATCH", f"{CRDS}/movers.example.com", conversion)
        until(lambda: reference.send("GET", "/apis/example.com/v2/movers?limit=1")[0] == 500)
        reference("DELETE", f"{NAMESPACES}/{space}")
        until(lambda: "ContentDeletionFailed" in str(reference("GET", f"{NAMESPACES}/{space}")))
        text = reference.why(f"ns/{space}", "controllers cannot read movers.example.com")
        # The stored version needs no conversion, so the object is still counted.
        assert dead["url"] in text and "waits for 1 object" in text
        reference.apply_remedies(text)
        reference.until_gone(f"{NAMESPACES}/{space}")


def test_a_dead_conversion_webhook_holds_its_definition(reference):
    path = f"{CRDS}/rovers.example.com"
    reference.define(definition("Rover", ("v1", "v2")))
    reference.make("Rover", "default", "r")
    with dead_webhook() as dead:
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": dead}
        spec = definition("Rover", ("v2", "v1"))["spec"] | {"conversion": {"strategy": "Webhook", "webhook": webhook}}
        reference("PATCH", path, {"spec": spec})
        until(lambda: reference.send("GET", "/apis/example.com/v2/rovers?limit=1")[0] == 500)
        reference("DELETE", path)
        reference.apply_remedies(reference.why("crd/rovers.example.com", "controllers cannot read rovers.example.com"))
        reference.until_gone(path)


def test_a_schema_that_refuses_every_update(reference):
    crd = definition("Frozen")
    rule = {"rule": "self != oldSelf", "message": "must change"}
    size = {"type": "integer", "x-kubernetes-validations": [rule]}
    crd["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"size": size}}}
    reference.define(crd)
    stuck(reference, "default", kind="Frozen", size=1)
    assert "must change" in reference.why("frozen/a", f"the server refuses the removal of {HOLD}")


def test_an_aggregated_api_gets_no_dry_run(reference):
    stuck(reference, "default", "served-elsewhere", "Widget")

    def as_if_aggregated(handler):
        if is_asked := handler.path.endswith("/apiservices/v1.example.com"):
            handler.answer(200, b'{"spec": {"service": {"name": "other"}}}')
        return is_asked

    with relay(reference) as log:
        log.intercept = as_if_aggregated
        assert HOLD in reference.output(f"crdlite why widget/served-elsewhere --server {log.url}")
    assert {method for method, *_ in log.requests} == {"GET"}


@pytest.mark.parametrize("is_dead", [False, True])
def test_a_webhook_that_refuses_the_removal_of_a_finalizer(reference, is_dead):
    space = reference.namespace(f"guarded-{is_dead:d}")
    path = stuck(reference, space)
    reference.make("ConfigMap", space, "live")
    before = reference("GET", path)
    reference.output(f"crdlite why cm/a -n {space}")
    webhook = dead_webhook() if is_dead else admission_webhook(reference, DENIAL)
    with webhook as config, guarding(reference, space, "UPDATE", config):
        probe = {"data": {"a": "b"}}
        until(lambda: reference.send("PATCH", f"{path}?dryRun=All", probe)[0] != 200)
        text = reference.why(f"cm/a -n {space}", f"the server refuses the removal of {HOLD}")
        assert ("connection refused" if is_dead else "backups first") in text
        assert reference("GET", path) == before
        reference.apply_remedies(text)
        reference.until_gone(path)
        assert reference.send("PATCH", path_of("ConfigMap", space, "live"), probe)[0] != 200


def test_a_webhook_that_puts_the_finalizer_back(reference):
    space = reference.namespace("mutated")
    stuck(reference, space)
    patch = json.dumps([{"op": "add", "path": "/metadata/finalizers", "value": [HOLD]}])
    response = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
    with admission_webhook(reference, response) as config, guarding(reference, space, "UPDATE", config, "mutating"):
        reference.why(f"cm/a -n {space}", "a mutating webhook undoes the removal")
        error = reference.error(f"crdlite release cm/a -n {space} --finalizer {HOLD} --reason test")
        assert "put the finalizer back" in error


def test_a_policy_that_refuses_the_deletes_of_cleanup(reference):
    space = reference.namespace("policed")
    reference.make("ConfigMap", space, "precious")
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["DELETE"]}
    check = {"expression": "oldObject.metadata.name != 'precious'"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    named = {"metadata": {"name": "keep"}}
    reference("POST", f"{ADMISSION}/validatingadmissionpolicies", named | {"spec": policy})
    binding = {"policyName": "keep", "validationActions": ["Deny"]}
    reference("POST", f"{ADMISSION}/validatingadmissionpolicybindings", named | {"spec": binding})
    until(lambda: reference.send("DELETE", path_of("ConfigMap", space, "precious?dryRun=All"))[0] != 200)
    reference("DELETE", f"{NAMESPACES}/{space}")
    text = reference.why(f"ns/{space}", "the server refuses the deletion of configmaps/precious")
    reference.apply_remedies(text)
    reference.until_gone(f"{NAMESPACES}/{space}")


def test_an_owner_whose_type_is_gone(reference):
    space = reference.namespace("leak")
    owner = reference.make("ConfigMap", space, "owner")
    keeper = reference.make("ConfigMap", space, "keeper")
    reference.make("ConfigMap", space, "leaked", [owner, invented_owner()])
    reference.make("ConfigMap", space, "shared", [owner, keeper, keeper | {"apiVersion": "v0", "uid": "2"}])
    preview = json.loads(reference.output(f"crdlite preview cm/owner -n {space} --cascade foreground -o json"))
    assert [(each["outcome"], each["count"]) for each in preview["effects"]] == [("Waiting", 1)]
    reference.wait_for_collector("ConfigMap")
    reference("DELETE", path_of("ConfigMap", space, "owner") + FOREGROUND)
    reference.wait_for_collector("ConfigMap")
    text = reference.why(f"cm/owner -n {space}", "cannot look up the owner Vanished gone (example.com/v1)")
    assert "waits for 2 blocking dependents" in text
    reference.apply_remedies(text)
    reference.until_gone(path_of("ConfigMap", space, "owner"))
    assert reference.exists(path_of("ConfigMap", space, "shared"))


def test_a_ring_whose_members_all_wait_already(reference):
    space = reference.namespace("ring")
    members = [reference.make("ConfigMap", space, name) for name in "ab"]
    reference.make("ConfigMap", space, "pin", members, [HOLD])
    path = path_of("ConfigMap", space)
    reference("DELETE", f"{path}/pin")
    reference.wait_for_collector("ConfigMap")
    for name in "ab":
        reference("DELETE", f"{path}/{name}{FOREGROUND}")
    for name, owner in zip("ba", members, strict=True):
        reference("PATCH", f"{path}/{name}", {"metadata": {"ownerReferences": [owner]}})
    reference("PATCH", f"{path}/pin", {"metadata": {"finalizers": None}})
    reference.wait_for_collector("ConfigMap")
    assert "in a ring of foreground deletions" in reference.output(f"crdlite why -n {space}")
    reference.apply_remedies(reference.why(f"cm/a -n {space}", "in a ring of foreground deletions"))
    reference.until_gone(f"{path}/a")
    reference.until_gone(f"{path}/b")


def test_a_pod_whose_kubelet_is_silent(reference):
    spec = {"nodeName": "lost", "terminationGracePeriodSeconds": 1, "containers": [{"name": "a", "image": "a"}]}
    reference.make("Pod", "default", "app", spec=spec)
    assert "grace period of 1s" in reference.output("crdlite preview pod/app")
    reference("DELETE", path_of("Pod", "default", "app"))
    reference.apply_remedies(reference.why("pod/app", "the kubelet on lost has not reported"))
    reference.until_gone(path_of("Pod", "default", "app"))


def test_a_release_warns_before_it_strands_objects(reference):
    space = reference.namespace("stranded")
    path = stuck(reference, space)
    reference("DELETE", f"{NAMESPACES}/{space}")
    release = f"crdlite release ns/{space} --finalizer kubernetes --reason test"
    assert "this strands 1 object of ns/stranded" in reference.error(release)
    assert "Would release" in reference.output(f"{release} --dry-run")
    assert reference("GET", f"{NAMESPACES}/{space}")["spec"] == {"finalizers": ["kubernetes"]}
    reference.output(f"{release} --force")
    reference.until_gone(f"{NAMESPACES}/{space}")
    assert reference.exists(path)
    reference.namespace(space)
    reference.apply_remedies(reference.output(f"crdlite why cm/a -n {space}"))


def test_a_release_warns_before_orphans_would_be_deleted(reference):
    space = reference.namespace("orphans")
    reference.make("ConfigMap", space, "child", [reference.make("Secret", space, "owner")])
    reference.wait_for_collector("ConfigMap", "Secret")
    with admission_webhook(reference, DENIAL) as config, guarding(reference, space, "UPDATE", config):
        probe = path_of("ConfigMap", space, "child?dryRun=All")
        until(lambda: reference.send("PATCH", probe, {"data": {"a": "b"}})[0] != 200)
        reference("DELETE", path_of("Secret", space, "owner?propagationPolicy=Orphan"))
        error = reference.error(f"crdlite release secret/owner -n {space} --finalizer orphan --reason test")
    assert "lets the collector delete 1 dependent" in error


def test_a_release_keeps_a_concurrent_edit_and_records_an_event(reference):
    space = reference.namespace("raced")
    reference.make("ConfigMap", space, "a", finalizers=[HOLD, "example.com/b", "example.com/c"])
    path = path_of("ConfigMap", space, "a")
    reference("DELETE", path)
    edits = [{"metadata": {"finalizers": [HOLD, "example.com/c"]}}]

    def edit_first(handler):
        if handler.command == "PATCH" and edits:
            reference("PATCH", path, edits.pop())

    with relay(reference) as log:
        log.intercept = edit_first
        reference.output(f"crdlite release cm/a -n {space} --finalizer {HOLD} --reason 'it is gone' --server {log.url}")
    assert reference("GET", path)["metadata"]["finalizers"] == ["example.com/c"]
    assert f"admin released {HOLD}: it is gone" in reference.output(f"kubectl events -n {space} --for cm/a")


def test_a_bulk_release_of_more_than_a_page(reference):
    space = reference.namespace("bulk")
    for number in range(510):
        reference.make("Secret", space, f"s-{number}", finalizers=[HOLD], labels={"odd": str(number % 2)})
    reference("DELETE", path_of("Secret", space))
    reference.make("Secret", space, "live", finalizers=[HOLD], labels={"odd": "1"})
    reference.why(f"-n {space}", "510 secrets in bulk, such as")
    said = reference.output(f"crdlite release secrets -l odd=1 -n {space} --finalizer {HOLD} --reason test")
    assert said == f"Released {HOLD} from 255 secrets in bulk.\n"
    reference.apply_remedies(reference.why(f"-n {space}", "255 secrets in bulk, such as"))
    [left] = reference("GET", path_of("Secret", space))["items"]
    assert (left["metadata"]["name"], left["metadata"]["finalizers"]) == ("live", [HOLD])


def test_a_user_of_one_namespace_is_told_what_could_not_be_read(reference, tmp_path):
    space = reference.namespace("narrow")
    stuck(reference, space)
    reference.grant("ann", space, [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}])
    ann = changed_kubeconfig(reference.config, tmp_path / "ann", user={"as": "ann"}, context={"namespace": space})
    until(lambda: reference.run("crdlite why cm/a", KUBECONFIG=ann).returncode == 0)
    answer = json.loads(reference.output("crdlite why -o json", KUBECONFIG=ann))
    assert [each["object"]["name"] for each in answer["items"]] == ["a"]
    unread = {each["why"]: each["resources"] for each in answer["unread"]}
    assert unread["you may not list them outside narrow"] == ["configmaps"]
    assert "secrets" in unread["you may not list them"]
    assert "no dry run shows" in reference.output("crdlite why cm/a", KUBECONFIG=ann)
    assert "forbidden" in reference.error("crdlite why secret/a", KUBECONFIG=ann)
    assert "forbidden" in reference.error(f"crdlite release cm/a --finalizer {HOLD} --reason test", KUBECONFIG=ann)
    exported = reference.run(f"crdlite export -n {space} -o json", KUBECONFIG=ann)
    assert json.loads(exported.stdout)["kind"] == "ConfigMap" and "may be incomplete" in exported.stderr


def test_reading_is_gentle_and_changes_nothing(reference):
    space = reference.namespace("gentle")
    stuck(reference, space)
    busy = {path_of("ConfigMap", space): 2}

    def as_an_old_busy_server(handler):
        path = handler.path.split("?")[0]
        if path in ("/api", "/apis"):
            handler.headers.replace_header("Accept", "application/json")
        if busy.get(path):
            busy[path] -= 1
            handler.answer(429, b"Too many requests", **{"Retry-After": 0})
        elif path == path_of("Secret", space):
            handler.answer(503, b'{"message": "etcd is down"}')
        else:
            return False
        return True

    with relay(reference) as log:
        log.intercept = as_an_old_busy_server
        text = reference.output(f"crdlite why -n {space} --server {log.url}")
        assert "configmaps/a" in text and text.endswith("This may be incomplete:\n  secrets: etcd is down\n")
        lists = [accept for _, path, accept, _ in log.requests if "limit=500" in path]
        assert len(lists) > 20 and all("PartialObjectMetadataList" in accept for accept in lists)
        reference.output(f"crdlite preview ns/{space} --server {log.url}")
        reference.output(f"crdlite export -n {space} --server {log.url}")
        reference.output(f"crdlite migrate check -f - --server {log.url}", stdin=json.dumps(definition("Widget")))
    assert 1 < log.most_at_once <= 8
    assert all(method == "GET" or "dryRun=All" in path for method, path, *_ in log.requests)


def test_migrate_check_judges_the_clusters_objects(reference):
    reference.define(definition("Sized", ("v1", "v2")))
    for name, spec in ("fits", {"size": 1}), ("large", {"size": 11}), ("extra", {"size": 1, "old": 1}):
        reference.make("Sized", "default", name, finalizers=[HOLD], spec=spec)
    new = definition("Sized", ("v2", "v1"))
    assert "of 3 objects, none" in reference.output("crdlite migrate check -f -", stdin=json.dumps(new))
    spec = {"type": "object", "properties": {"size": {"type": "integer", "maximum": 10}}}
    new["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    with dead_webhook() as dead:
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": dead}
        for conversion in {"strategy": "None"}, {"strategy": "Webhook", "webhook": webhook}:
            new["spec"]["conversion"] = conversion
            result = reference.run("crdlite migrate check -f - -o json", stdin=json.dumps(new))
            [report] = json.loads(result.stdout)["items"]
            findings = {each["effect"]: each["objects"] for each in report["findings"]}
            assert (findings["refused"], findings["pruned"]) == (["default/large"], ["default/extra"])
            assert result.returncode == 1
            assert ("only v2 was checked" in str(report["warnings"])) == ("webhook" in conversion)


def test_an_export_can_be_imported(reference, kubectl):
    space = reference.namespace("exported")
    owner = reference.make("Widget", space, "w", labels={"keep": "yes"})
    reference.make("Secret", space, "s", [owner], labels={"keep": "yes"})
    reference.make("Secret", space, "other")
    kubectl("create", "-f", "-", stdin=definition("Widget"))
    reference.output(f"crdlite export -n {space} -l keep | crdlite import - --kubeconfig {kubectl.kubeconfig}")
    [secret] = kubectl.json("get", "secrets", "-n", space)["items"]
    assert secret["metadata"]["ownerReferences"] == [owner]
    assert kubectl.json("get", "widget/w", "-n", space)["metadata"]["uid"] == owner["uid"]
    only = reference.output(f"crdlite export -n {space} --resource widget -o json")
    assert json.loads(only)["metadata"]["name"] == "w"


@pytest.mark.parametrize(
    "command",
    ["rotate-token", "migrate status", "migrate run widgets.example.com", "history cm/a", "export --at 1m", "import -"],
)
def test_a_command_that_needs_crdlite_says_so_and_sends_nothing(reference, command):
    with relay(reference) as log:
        error = reference.error(f"crdlite {command} --server {log.url}", stdin=json.dumps(definition("Thing")))
    assert f"needs a crdlite server, and {log.url} is Kubernetes v1.34" in error
    assert [path for _, path, *_ in log.requests] == ["/version"]
