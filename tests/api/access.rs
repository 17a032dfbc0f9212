//! RBAC, impersonation, service account tokens and the reviews.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Api, Client, WIDGETS, crd, widget};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const CORE: &str = "/api/v1/namespaces/default";
const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}

fn binding(role: &str, user: &str) -> Value {
    json!({
        "metadata": {"generateName": "binding-"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": user}],
    })
}

/// The client of a user who holds these rules everywhere.
pub async fn holder_of(api: &Client, user: &str, rules: Value) -> Client {
    let role = json!({"metadata": {"name": user}, "rules": rules});
    api.post(&format!("{RBAC}/clusterroles"), role).await.ok();
    api.post(&format!("{RBAC}/clusterrolebindings"), binding(user, user))
        .await
        .ok();
    api.with_header("impersonate-user", user)
}

async fn token(api: &Client, spec: Value) -> String {
    let path = format!("{CORE}/serviceaccounts/robot/token");
    let answer = api.post(&path, json!({ "spec": spec })).await.ok();
    answer["status"]["token"].as_str().unwrap().to_owned()
}

async fn create(api: &Client, plural: &str, name: &str) {
    api.post(
        &format!("{CORE}/{plural}"),
        json!({"metadata": {"name": name}}),
    )
    .await
    .ok();
}

async fn is_accepted(api: &Client, token: &str) -> bool {
    let bearer = api.with_header("authorization", &format!("Bearer {token}"));
    let answer = bearer.post(WHO_AM_I, json!({})).await;
    assert!([201, 401].contains(&answer.code), "{answer:?}");
    answer.code == 201
}

#[tokio::test]
async fn a_user_without_a_role_gets_discovery_and_nothing_else() {
    let api = Api::start().await;
    let ann = api.with_header("impersonate-user", "ann");
    let cases = [
        ("GET", "/apis/apps/v1", 200),
        ("GET", "/openapi/v3", 200),
        ("GET", "/readyz", 200),
        ("GET", "/", 403),
        ("GET", "/metrics", 403),
        ("GET", "/crdlite/ui/", 403),
        ("GET", "/crdlite/v1/why", 403),
        ("GET", "/crdlite/v1/any-later-route", 403),
        ("POST", "/crdlite/v1/rotate-token", 403),
        ("GET", "/api/v1/secrets", 403),
        ("HEAD", "/api/v1/secrets", 403),
        ("GET", "/api/v1/secrets/", 403),
        ("GET", "/api/v1/watch/secrets", 403),
        ("GET", "/api/v1/secrets?watch=1", 403),
        ("GET", "/api/v1/%73ecrets", 403),
        ("GET", "/api/v1//secrets", 404),
        ("GET", "/api/../../../../../metrics", 404),
        ("POST", "/apis/authentication.k8s.io/v1/tokenreviews", 403),
        (
            "POST",
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            403,
        ),
    ];
    for (method, path, want) in cases {
        assert_eq!(
            ann.send(method, path, "", "").await.code,
            want,
            "{method} {path}"
        );
    }
}

#[tokio::test]
async fn a_grant_and_its_withdrawal_hold_for_the_very_next_request() {
    let api = Api::start().await;
    let paths = json!([{"nonResourceURLs": ["/metrics", "/crdlite/v1/*"], "verbs": ["*"]}]);
    let ann = holder_of(&api, "ann", paths).await;
    assert_eq!(ann.get("/metrics").await.code, 200);
    let rotation = ann.post("/crdlite/v1/rotate-token", json!({})).await;
    assert_eq!(
        rotation.code, 403,
        "no role grants the administrator's token"
    );
    api.delete(&format!("{RBAC}/clusterroles/ann")).await.ok();
    let message = r#"forbidden: User "ann" cannot get path "/metrics": RBAC: clusterrole.rbac.authorization.k8s.io "ann" not found"#;
    assert_eq!(ann.get("/metrics").await.body["message"], message);
}

#[tokio::test]
async fn a_right_to_one_name_shows_no_other_object() {
    let api = Api::start().await;
    create(&api, "secrets", "mine").await;
    create(&api, "secrets", "other").await;
    let mut named = rule("", "secrets", &["*"]);
    named["resourceNames"] = json!(["mine"]);
    let ann = holder_of(&api, "ann", json!([named])).await;
    let select = |selector: &str| format!("{CORE}/secrets?fieldSelector={selector}");
    let listed = ann
        .get(&select(
            "metadata.name=mine&fieldSelector=metadata.name=other",
        ))
        .await
        .ok();
    let names: Vec<_> = listed["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| &item["metadata"]["name"])
        .collect();
    assert_eq!(names, ["mine"]);
    assert_eq!(ann.get(&select("metadata.name!=mine")).await.code, 403);
    assert_eq!(ann.delete(&select("metadata.name=mine")).await.code, 403);
    let other = format!("{CORE}/secrets/other?fieldSelector=metadata.name=mine");
    assert_eq!(ann.get(&other).await.code, 403);
}

#[tokio::test]
async fn an_update_that_creates_needs_the_right_to_create() {
    let api = Api::start().await;
    let ann = holder_of(&api, "ann", json!([rule("", "events", &["update"])])).await;
    let event = json!({"metadata": {"name": "a"}});
    let path = format!("{CORE}/events/a");
    assert_eq!(ann.put(&path, event.clone()).await.code, 403);
    assert_eq!(api.put(&path, event.clone()).await.code, 201);
    assert_eq!(ann.put(&path, event).await.code, 200);
}

#[tokio::test]
async fn a_labelled_role_extends_the_default_roles() {
    let api = Api::start().await;
    api.define(crd("Widget")).await;
    api.post(
        &format!("{RBAC}/namespaces/default/rolebindings"),
        binding("admin", "ann"),
    )
    .await
    .ok();
    let ann = api.with_header("impersonate-user", "ann");
    create(&ann, "secrets", "allowed").await;
    assert_eq!(ann.post(WIDGETS, widget("a")).await.code, 403);

    let widgets = rule("example.com", "widgets", &["create"]);
    let labels = json!({"rbac.authorization.k8s.io/aggregate-to-edit": "true"});
    let role = json!({"metadata": {"name": "widgets", "labels": labels}, "rules": [widgets]});
    api.post(&format!("{RBAC}/clusterroles"), role).await.ok();
    ann.post(WIDGETS, widget("a")).await.ok();
    api.server.settle().await.unwrap();
    let admin = api.get(&format!("{RBAC}/clusterroles/admin")).await.ok();
    assert!(
        admin["rules"].as_array().unwrap().contains(&widgets),
        "{admin}"
    );
}

#[tokio::test]
async fn no_way_of_writing_a_role_or_a_binding_escalates() {
    let api = Api::start().await;
    let rights = rule("rbac.authorization.k8s.io", "*", &["create", "patch"]);
    let ann = holder_of(&api, "ann", json!([rights])).await;
    let (roles, own) = (
        format!("{RBAC}/clusterroles"),
        format!("{RBAC}/clusterroles/ann"),
    );
    let more = json!([rule("", "secrets", &["get"])]);
    let applied =
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": more});
    let attempts = [
        ann.patch(&own, json!({ "rules": more })).await,
        ann.patch(
            &own,
            json!({"aggregationRule": {"clusterRoleSelectors": [{}]}}),
        )
        .await,
        ann.apply(&format!("{roles}/new?fieldManager=a"), applied)
            .await,
        ann.post(
            &format!("{RBAC}/clusterrolebindings"),
            binding("cluster-admin", "ann"),
        )
        .await,
        ann.post(
            &format!("{RBAC}/namespaces/default/rolebindings"),
            binding("view", "ann"),
        )
        .await,
    ];
    for (index, answer) in attempts.iter().enumerate() {
        assert_eq!(answer.code, 403, "attempt {index}: {}", answer.body);
    }
    let unborn = ann
        .post(
            &format!("{RBAC}/clusterrolebindings"),
            binding("later", "ann"),
        )
        .await;
    assert_eq!(unborn.code, 404);
    ann.post(
        &format!("{RBAC}/clusterrolebindings"),
        binding("ann", "bob"),
    )
    .await
    .ok();

    let bob = holder_of(
        &api,
        "bob",
        json!([rule(
            "rbac.authorization.k8s.io",
            "clusterroles",
            &["escalate"]
        )]),
    )
    .await;
    bob.patch(&own, json!({ "rules": more })).await.ok();
}

#[tokio::test]
async fn each_part_of_an_impersonation_needs_its_right() {
    let api = Api::start().await;
    create(&api, "serviceaccounts", "robot").await;
    let rights = json!([rule("", "users", &["impersonate"])]);
    holder_of(&api, "system:serviceaccount:default:robot", rights).await;
    let robot = api.with_header(
        "authorization",
        &format!("Bearer {}", token(&api, json!({})).await),
    );
    let ann = robot.with_header("impersonate-user", "ann");
    let seen = ann.post(WHO_AM_I, json!({})).await.ok();
    assert_eq!(
        seen["status"]["userInfo"],
        json!({"username": "ann", "groups": ["system:authenticated"]})
    );
    let refused = [
        ("impersonate-group", "system:masters"),
        ("impersonate-uid", "1"),
        ("impersonate-extra-scopes", "all"),
        ("impersonate-user", "system:serviceaccount:kube-system:any"),
    ];
    for (header, value) in refused {
        assert_eq!(
            ann.with_header(header, value).get("/api").await.code,
            403,
            "{header}"
        );
    }
    assert_eq!(
        api.with_header("impersonate-group", "g")
            .get("/api")
            .await
            .code,
        400
    );
}

#[tokio::test]
async fn a_token_ends_with_its_time_its_account_or_its_bound_object() {
    let api = Api::start().await;
    create(&api, "serviceaccounts", "robot").await;
    create(&api, "secrets", "anchor").await;
    let anchor =
        json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": "anchor"}});
    let short = token(&api, json!({"expirationSeconds": 600})).await;
    let (bound, plain) = (token(&api, anchor).await, token(&api, json!({})).await);
    let accepted = async || {
        [
            is_accepted(&api, &short).await,
            is_accepted(&api, &bound).await,
            is_accepted(&api, &plain).await,
        ]
    };

    api.server.restart().await.unwrap();
    assert_eq!(accepted().await, [true, true, true]);
    api.server.advance(Duration::from_secs(601)).await.unwrap();
    assert_eq!(accepted().await, [false, true, true]);
    api.delete(&format!("{CORE}/secrets/anchor")).await.ok();
    assert_eq!(accepted().await, [false, false, true]);
    api.delete(&format!("{CORE}/serviceaccounts/robot"))
        .await
        .ok();
    create(&api, "serviceaccounts", "robot").await;
    assert_eq!(accepted().await, [false, false, false]);
}

#[tokio::test]
async fn a_token_is_good_only_as_this_server_signed_it() {
    let (api, other) = (Api::start().await, Api::start().await);
    create(&api, "serviceaccounts", "robot").await;
    let (first, second) = (token(&api, json!({})).await, token(&api, json!({})).await);
    let [(signed, _), (_, signature)] =
        [&first, &second].map(|token| token.rsplit_once('.').unwrap());
    for forged in [
        format!("{signed}.{signature}"),
        format!("{signed}."),
        signed.to_owned(),
    ] {
        assert!(!is_accepted(&api, &forged).await);
    }
    assert!(!is_accepted(&other, &first).await);

    let foreign = token(&api, json!({"audiences": ["vault"]})).await;
    for (audiences, want) in [(json!(["vault"]), json!(true)), (json!([]), Value::Null)] {
        let review = json!({"spec": {"token": foreign, "audiences": audiences}});
        let answer = api
            .post("/apis/authentication.k8s.io/v1/tokenreviews", review)
            .await
            .ok();
        assert_eq!(answer["status"]["authenticated"], want, "{answer}");
    }
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn tokens_and_secrets_never_reach_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let server = crate::support::Binary::serve(dir.path(), &["--log-level", "trace"]).await;
    create(&server, "serviceaccounts", "robot").await;
    let issued = token(&server, json!({})).await;
    assert!(is_accepted(&server, &issued).await && !is_accepted(&server, "mistyped-token").await);
    let review = json!({"spec": {"token": issued}});
    server
        .post("/apis/authentication.k8s.io/v1/tokenreviews", review)
        .await
        .ok();
    let secret = json!({"metadata": {"name": "login"}, "stringData": {"a": "swordfish"}});
    server.post(&format!("{CORE}/secrets"), secret).await.ok();
    let refused = server
        .patch(
            &format!("{CORE}/secrets/login"),
            json!({"data": {"b": "swordfish!"}}),
        )
        .await;
    assert_eq!(refused.code, 422);
    server.stop("TERM").await;

    let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
    let kubeconfig: Value = serde_saphyr::from_str(&read("crdlite.kubeconfig")).unwrap();
    let (log, admin) = (
        read("crdlite.log"),
        kubeconfig["users"][0]["user"]["token"].as_str().unwrap(),
    );
    assert!(log.contains("secrets/login"), "requests are logged: {log}");
    for secret in [
        admin,
        &issued,
        "mistyped-token",
        "swordfish",
        "c3dvcmRmaXNo",
    ] {
        assert!(!log.contains(secret), "{secret} is in {log}");
    }
}
