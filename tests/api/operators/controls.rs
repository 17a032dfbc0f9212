//! Waits, faults, service accounts and webhooks.

use std::time::Duration;

use crdlite::Error;
use crdlite::testing::{Fault, Right, TestServer};
use serde_json::{Value, json};

use super::queues::{self, Bug};
use super::{LONG, assert_has};
use crate::support::{Api, Client, WIDGETS, crd, widget};

const QUIET: Duration = Duration::from_millis(20);
const ONE: &str = "/apis/example.com/v1/namespaces/default/widgets/one";

async fn with_widgets() -> Api {
    Api::with(TestServer::builder().object(&[crd("Widget"), widget("one")])).await
}

/// The client of the service account `operator`, which a Role gives these rules.
async fn account_with(api: &Api, rules: Value) -> Client {
    let rbac = "rbac.authorization.k8s.io/v1";
    let metadata = json!({"name": "operator"});
    let objects = json!([
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {"apiVersion": rbac, "kind": "Role", "metadata": metadata, "rules": rules},
        {
            "apiVersion": rbac, "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "operator"},
            "subjects": [{"kind": "ServiceAccount", "name": "operator"}],
        },
    ]);
    api.server.apply_object(&objects).await.unwrap();
    let kubeconfig = api.server.kubeconfig_for("default/operator").await.unwrap();
    Client::new(&std::fs::read_to_string(kubeconfig.path()).unwrap())
}

#[tokio::test]
async fn a_wait_outlasts_a_missing_type_and_a_seed_keeps_its_status() {
    let server = TestServer::start().await.unwrap();
    let mut ready = widget("one");
    ready["status"] = json!({"ready": true});
    let seed = async {
        server.apply_object(&[crd("Widget"), ready.clone()]).await?;
        let applied = server.wait_for("widgets/one", "", "!has(self.status)", Duration::ZERO);
        applied.await?;
        server.seed_object(&ready).await
    };
    let (found, seeded) = tokio::join!(
        server.wait_for("widgets/one", "", "self.status.ready", LONG),
        seed
    );
    seeded.unwrap();
    assert_eq!(found.unwrap()["status"], ready["status"]);
    for (condition, words) in [("self.spec ==", "Syntax error"), ("1 + 1", "not bool")] {
        let refused = server.wait_for("widgets/one", "", condition, LONG).await;
        assert_has(refused.unwrap_err(), &[words]);
    }
}

#[tokio::test]
async fn a_timeout_shows_the_writes_the_failures_and_the_faults_that_never_fired() {
    let api = with_widgets().await;
    let secret = json!({"metadata": {"name": "key"}, "stringData": {"a": "first"}});
    api.post("/api/v1/namespaces/default/secrets", secret)
        .await
        .ok();
    let change = json!({"data": {"a": "c2Vjb25k"}});
    api.patch("/api/v1/namespaces/default/secrets/key", change)
        .await
        .ok();
    api.patch(ONE, json!({"spec": {"size": 2}})).await.ok();
    assert_eq!(
        api.with_header("authorization", "Bearer wrong")
            .get(ONE)
            .await
            .code,
        401
    );
    api.server
        .inject(Fault::fail(500).verb("delete").skip(2))
        .unwrap();

    let waited = api
        .server
        .wait_for("widgets/one", "", "self.status.ready", Duration::ZERO);
    let Err(Error::Timeout(message)) = waited.await else {
        panic!("the wait did not time out");
    };
    let parts = [
        "no such key: status",
        "the test created widgets.example.com/one in default",
        "admin changed widgets.example.com/one in default\n         + spec.size: 2",
        "~ data.a: \"(hidden)\"",
        &format!("401 GET {ONE}"),
        "Faults that never fired:\n  fail with 500, verb \"delete\", after skipping 2",
    ];
    assert_has(&message, &parts);
    assert!(!message.contains("c2Vjb25k"));
}

#[tokio::test]
async fn a_fault_skips_and_a_reply_is_lost_after_the_commit() {
    let api = with_widgets().await;
    api.server
        .inject(Fault::fail(500).verb("get").skip(2).times(2))
        .unwrap();
    api.server
        .inject(Fault::fail(503).verb("get").skip(1))
        .unwrap();
    for code in [200, 503, 500, 500, 200] {
        assert_eq!(api.get(ONE).await.code, code);
    }
    api.server
        .inject(Fault::lose_reply().verb("delete"))
        .unwrap();
    assert!(api.try_send("DELETE", ONE, "", "").await.is_err());
    assert_eq!(api.get(ONE).await.code, 404);
}

#[tokio::test]
async fn a_slip_is_refused_but_a_type_may_come_later() {
    let api = with_widgets().await;
    let inject = |resource| api.server.inject(Fault::fail(500).resource(resource));
    for slip in [
        "wigdets",
        "widgts",
        "Widget",
        "widget.example.com",
        "Widgets/status",
    ] {
        assert_has(
            inject(slip).unwrap_err(),
            &["did you mean \"widgets.example.com\""],
        );
    }
    assert_has(inject("deploy").unwrap_err(), &["deployments.apps"]);
    assert_has(inject("widgets/one").unwrap_err(), &["no subresource"]);
    inject("gadgets").unwrap();
    api.define(crd("Gadget")).await;
}

#[test]
#[should_panic(expected = "no type \"sprockets\" was ever served")]
fn a_fault_on_a_type_that_never_came_fails_the_test() {
    let settings = TestServer::builder().apply("examples/widgets");
    let server = settings.start_blocking().unwrap();
    server
        .inject(Fault::fail(500).resource("sprockets"))
        .unwrap();
}

#[tokio::test]
async fn only_the_held_user_waits_for_its_events_and_loses_none() {
    let api = with_widgets().await;
    let operator = account_with(
        &api,
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["watch"]}]),
    )
    .await;
    let mut held = operator.watch(WIDGETS).await;
    let mut free = api.watch(WIDGETS).await;
    held.next().await;
    free.next().await;
    api.server
        .hold_watches("operator", Some("widgets"))
        .unwrap();
    for size in 0..20 {
        api.patch(ONE, json!({"spec": {"size": size}})).await.ok();
        assert_eq!(free.next().await.unwrap()["object"]["spec"]["size"], size);
    }
    api.server.wait_idle("operator", QUIET, LONG).await.unwrap();
    assert!(tokio::time::timeout(QUIET, held.next()).await.is_err());
    api.server.release_watches();
    for size in 0..20 {
        assert_eq!(held.next().await.unwrap()["object"]["spec"]["size"], size);
    }
}

#[tokio::test]
async fn a_user_is_not_idle_with_a_request_under_way_or_without_any() {
    let api = with_widgets().await;
    api.server.inject(Fault::delay(10 * LONG)).unwrap();
    let client = Client::clone(&api);
    let delayed = tokio::spawn(async move { client.get(ONE).await });
    while api.server.requests().is_empty() {
        tokio::task::yield_now().await;
    }
    for (user, words) in [
        ("admin", "has not been quiet"),
        ("amdin", "those that have are [\"admin\"]"),
    ] {
        assert_has(
            api.server.wait_idle(user, QUIET, QUIET).await.unwrap_err(),
            &[words],
        );
    }
    delayed.abort();
}

#[tokio::test]
async fn an_operator_has_converged_unless_a_touch_makes_it_write() {
    let settings = TestServer::builder().apply("examples/explore/crd.yaml");
    let api = Api::with(settings.apply("examples/explore/small.yaml")).await;
    let server = &api.server;
    let operator = tokio::spawn(queues::run(server.client().unwrap(), Bug::None));
    server
        .wait_for(
            "queues/mail",
            "",
            "self.status.observedGeneration == 1",
            LONG,
        )
        .await
        .unwrap();
    server.assert_converged("admin", QUIET, LONG).await.unwrap();
    operator.abort();

    let api = with_widgets().await;
    let version = api.get(WIDGETS).await.ok()["metadata"]["resourceVersion"].clone();
    let mut events = api
        .watch(&format!(
            "{WIDGETS}?resourceVersion={}",
            version.as_str().unwrap()
        ))
        .await;
    let stamp = async {
        events.next().await;
        api.patch(
            &format!("{ONE}/status"),
            json!({"status": {"checked": "now"}}),
        )
        .await
        .ok();
    };
    let (verdict, _) = tokio::join!(
        api.server
            .assert_converged("admin", Duration::from_secs(2), LONG),
        stamp
    );
    assert!(matches!(verdict, Err(Error::Assertion(_))), "{verdict:?}");
    assert_has(verdict.unwrap_err(), &["+ status.checked: \"now\""]);
}

#[tokio::test]
async fn the_report_names_denials_unused_grants_and_a_role_that_suffices() {
    let api = with_widgets().await;
    let rules = json!([
        {"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["get", "patch", "delete"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]},
    ]);
    let operator = account_with(&api, rules).await;
    // A token outlasts the clock.
    api.server
        .advance(Duration::from_secs(400 * 86_400))
        .await
        .unwrap();
    operator.get(ONE).await.ok();
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    operator
        .apply(
            "/api/v1/namespaces/default/configmaps/a?fieldManager=m",
            map,
        )
        .await
        .ok();
    let applied = operator
        .apply(&format!("{WIDGETS}/two?fieldManager=m"), widget("two"))
        .await;
    assert_eq!([applied.code, operator.get(WIDGETS).await.code], [403, 403]);
    api.server
        .inject(Fault::fail(403).user("default/operator"))
        .unwrap();
    assert_eq!(operator.get(ONE).await.code, 403);

    let report = api
        .server
        .rbac_report("system:serviceaccount:default:operator")
        .await
        .unwrap();
    let words = |rights: &[Right]| {
        Vec::from_iter(
            rights
                .iter()
                .map(|r| format!("{} {} {}", r.verb, r.resource, r.role)),
        )
    };
    assert_eq!(words(&report.denied), ["create widgets ", "list widgets "]);
    assert_eq!(words(&report.unused), ["delete widgets Role/operator"]);
    let least = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "patch"]},
        {"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["get", "patch"]},
    ]);
    assert_eq!(report.cluster_role["rules"], least);
    api.server.apply_object(&report.cluster_role).await.unwrap();
    assert_has(
        api.server.kubeconfig_for("nobody").await.unwrap_err(),
        &["\"nobody\" not found"],
    );
}

#[tokio::test]
async fn a_webhook_must_be_on_loopback_and_of_a_served_type() {
    let api = with_widgets().await;
    for (resource, url, words) in [
        ("widgets", "http://127.0.0.1:9443/", "on loopback"),
        ("widgets", "https://hooks.invalid/", "on loopback"),
        ("wigdets", "https://127.0.0.1:9443/", "resource type"),
    ] {
        assert_has(
            api.server
                .validating_webhook(resource, url)
                .await
                .unwrap_err(),
            &[words],
        );
    }
}

#[tokio::test]
async fn a_running_clock_ends_a_grace_period_by_itself_or_at_once() {
    let mut graceful = crd("Widget");
    graceful["metadata"]["annotations"] = json!({"lifecycle.crdlite/grace-period-seconds": "3600"});
    let objects = [graceful, widget("one"), widget("two")];
    let api = Api::with(TestServer::builder().running_clock().object(&objects)).await;
    api.delete(ONE).await.ok();
    api.delete(&format!("{WIDGETS}/two?gracePeriodSeconds=1"))
        .await
        .ok();
    api.server
        .wait_deleted("widgets/two", "", LONG)
        .await
        .unwrap();
    api.get(ONE).await.ok();
    api.server.advance(Duration::from_secs(3600)).await.unwrap();
    assert_eq!(api.get(ONE).await.code, 404);
}
