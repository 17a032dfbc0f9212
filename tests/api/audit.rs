//! The audit log.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{Binary, WIDGETS, crd, eventually, fail, widget};

const CORE: &str = "/api/v1/namespaces/default";
const LOG: &str = "--audit-log-path=logs/audit.log";

fn events(dir: &Path) -> Vec<Value> {
    let text = fs::read_to_string(dir.join("logs/audit.log")).unwrap();
    let whole = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    whole
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn summary(event: &Value) -> String {
    let fields = [
        "/stage",
        "/level",
        "/user/username",
        "/impersonatedUser/username",
        "/verb",
        "/objectRef/resource",
        "/objectRef/name",
        "/responseStatus/code",
    ];
    let found = fields.iter().filter_map(|field| event.pointer(field));
    let words: Vec<_> = found
        .map(|value| value.to_string().replace('"', ""))
        .collect();
    words.join(" ")
}

async fn serve_with_policy(dir: &Path, rules: &str) -> Binary {
    // As an editor on Windows saves it.
    let policy = format!("\u{feff}apiVersion: audit.k8s.io/v1\nkind: Policy\n{rules}");
    fs::write(dir.join("policy.yaml"), policy.replace('\n', "\r\n")).unwrap();
    Binary::serve(dir, &[LOG, "--audit-policy-file=policy.yaml"]).await
}

#[tokio::test]
async fn refusals_impersonation_and_own_routes_are_recorded_and_survive_a_kill() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("tokens"), "secret,ann,1").unwrap();
    let admin = Binary::serve(dir.path(), &[LOG, "--token-file=tokens", "--max-watches=1"]).await;
    admin.define(crd("Widget")).await;
    let before = events(dir.path()).len();
    let ann = admin.with_header("authorization", "Bearer secret");
    admin
        .with_header("authorization", "Bearer no")
        .get(WIDGETS)
        .await;
    admin
        .with_header("impersonate-user", "bob")
        .get(WIDGETS)
        .await;
    ann.with_header("impersonate-user", "admin")
        .get(WIDGETS)
        .await;
    let _watch = admin.watch(WIDGETS).await;
    admin.get(&format!("{WIDGETS}?watch=1")).await;
    admin.get("/crdlite/v1/why").await.ok();
    let created = admin.post(WIDGETS, widget("gear")).await;
    admin.stop("KILL").await;

    let events = events(dir.path());
    assert_eq!(
        Vec::from_iter(events[before..].iter().map(summary)),
        [
            "ResponseStarted Metadata list widgets 401",
            "ResponseComplete Metadata admin bob list widgets 403",
            "ResponseComplete Metadata ann admin list widgets 403",
            "ResponseStarted Metadata admin watch widgets 200",
            "ResponseComplete Metadata admin watch widgets 429",
            "ResponseComplete Metadata admin get 200",
            "ResponseComplete Metadata admin create widgets gear 201",
        ]
    );
    let last = events.last().unwrap();
    assert_eq!(
        last["auditID"],
        created.headers["audit-id"].to_str().unwrap()
    );
    assert_eq!(last["sourceIPs"], json!(["127.0.0.1"]));
    assert_eq!(
        last["annotations"]["authorization.k8s.io/decision"],
        "allow"
    );
    assert_eq!(last["stageTimestamp"].as_str().unwrap().len(), 27);
    assert_eq!(
        events[before + 1]["annotations"]["authorization.k8s.io/decision"],
        "forbid"
    );
}

#[tokio::test]
async fn the_first_matching_rule_decides() {
    let dir = tempdir().unwrap();
    let rules = r#"omitStages: [RequestReceived]
omitManagedFields: true
rules:
- {level: None, nonResourceURLs: ["/api*", /version]}
- {level: None, verbs: [get], users: [admin]}
- {level: None, resources: [{group: apiextensions.k8s.io}]}
- {level: Request, resources: [{group: example.com, resources: ["*/status"]}]}
- {level: RequestResponse, namespaces: [default], resources: [{group: example.com, resources: [widgets]}]}
- {level: Metadata, userGroups: ["system:masters"], verbs: [watch], omitStages: [ResponseStarted]}
"#;
    let admin = serve_with_policy(dir.path(), rules).await;
    admin.define(crd("Widget")).await;
    admin.get("/apis").await.ok();
    admin.get(&format!("{CORE}/configmaps")).await.ok();
    admin.post(WIDGETS, widget("gear")).await.ok();
    admin.get(&format!("{WIDGETS}/gear")).await.ok();
    let status = json!({"status": {"ready": true}});
    admin
        .patch(&format!("{WIDGETS}/gear/status"), status.clone())
        .await
        .ok();
    admin.get(WIDGETS).await.ok();
    let mut large = widget("large");
    large["spec"] = "x".repeat(300_000).into();
    admin.post(WIDGETS, large).await.ok();
    drop(admin.watch(&format!("{CORE}/configmaps")).await);
    eventually(async || events(dir.path()).len() >= 5).await;

    let events = events(dir.path());
    assert_eq!(
        Vec::from_iter(events.iter().map(summary)),
        [
            "ResponseComplete RequestResponse admin create widgets gear 201",
            "ResponseComplete Request admin patch widgets gear 200",
            "ResponseComplete RequestResponse admin list widgets 200",
            "ResponseComplete RequestResponse admin create widgets large 201",
            "ResponseComplete Metadata admin watch configmaps 200",
        ]
    );
    assert_eq!(events[0]["requestObject"], widget("gear"));
    assert_eq!(events[1]["requestObject"], status);
    assert_eq!(events[1].get("responseObject"), None);
    let listed = &events[2]["responseObject"]["items"][0]["metadata"];
    assert!(
        listed["uid"].is_string() && listed.get("managedFields").is_none(),
        "{listed}"
    );
    assert_eq!(events[3].get("requestObject"), None);
    assert_eq!(events[3]["annotations"]["audit.k8s.io/truncated"], "true");
}

#[tokio::test]
async fn no_policy_puts_a_secret_or_a_token_in_the_log() {
    let dir = tempdir().unwrap();
    let admin = serve_with_policy(dir.path(), "rules: [{level: RequestResponse}]").await;
    let secrets = format!("{CORE}/secrets");
    let secret = json!({"kind": "Secret", "apiVersion": "v1", "metadata": {"name": "a"}, "data": {"k": "hush"}});
    admin.post(&secrets, secret.clone()).await.ok();
    admin.get(&secrets).await.ok();
    admin.get("/crdlite/v1/export").await.ok();
    assert_eq!(
        admin.post(&format!("{CORE}/configmaps"), secret).await.code,
        400
    );
    let broken = admin.send(
        "POST",
        &secrets,
        "application/json",
        r#"{"data":{"k":"hush""#,
    );
    assert!(broken.await.body.to_string().contains("hush"));
    let accounts = format!("{CORE}/serviceaccounts");
    admin
        .post(&accounts, json!({"metadata": {"name": "a"}}))
        .await
        .ok();
    let issued = admin
        .post(&format!("{accounts}/a/token"), json!({"spec": {}}))
        .await
        .ok();
    let token = issued["status"]["token"].as_str().unwrap();
    let review = json!({"spec": {"token": token}});
    admin
        .post("/apis/authentication.k8s.io/v1/tokenreviews", review)
        .await
        .ok();
    admin.get("/crdlite/ui/?ticket=hush").await;
    let rotated = admin.post("/crdlite/v1/rotate-token", json!({})).await.ok();

    let text = fs::read_to_string(dir.path().join("logs/audit.log")).unwrap();
    assert_eq!(text.matches(r#""stage":"ResponseComplete""#).count(), 10);
    for hidden in ["hush", token, rotated["token"].as_str().unwrap()] {
        assert!(!text.contains(hidden), "{hidden} is in {text}");
    }
}

#[tokio::test]
async fn a_full_file_is_set_aside_and_the_oldest_are_removed() {
    let dir = tempdir().unwrap();
    let logs = dir.path().join("logs");
    fs::create_dir(&logs).unwrap();
    let old = [
        "2001-01-01T00-00-00.000",
        "2999-01-01T00-00-00.000",
        "notes",
    ];
    for name in old {
        fs::write(logs.join(format!("audit-{name}.log")), "").unwrap();
    }
    for limit in ["--audit-log-maxage=30", "--audit-log-maxbackup=2"] {
        fs::write(logs.join("audit.log"), "\n".repeat(1 << 20)).unwrap();
        let admin = Binary::serve(dir.path(), &[LOG, "--audit-log-maxsize=1", limit]).await;
        admin.post(WIDGETS, widget("gear")).await;
        assert_eq!(events(dir.path()).len(), 1);
        assert_eq!(fs::read_dir(&logs).unwrap().count(), 4, "{limit}");
        admin.stop("TERM").await;
    }
    let remain = old.map(|name| logs.join(format!("audit-{name}.log")).exists());
    assert_eq!(remain, [false, false, true]);
}

#[tokio::test]
async fn a_faulty_policy_stops_the_start_and_names_its_fault() {
    let dir = tempdir().unwrap();
    let cases = [
        (
            "rules: [{level: Metadata, user: [a]}]",
            "unknown field `user`",
        ),
        ("rules: [{level: All}]", "All"),
        ("rules: []", "no rules"),
        (
            "rules: [{level: None, namespaces: [a], nonResourceURLs: [/a]}]",
            "rules[0]: a rule cannot",
        ),
    ];
    for (rules, want) in cases {
        let policy = format!("apiVersion: audit.k8s.io/v1\nkind: Policy\n{rules}");
        fs::write(dir.path().join("policy.yaml"), policy).unwrap();
        let refusal = fail(
            dir.path(),
            &["serve", LOG, "--audit-policy-file=policy.yaml"],
        )
        .await;
        assert!(
            refusal.contains("policy.yaml: ") && refusal.contains(want),
            "{refusal}"
        );
    }
}
