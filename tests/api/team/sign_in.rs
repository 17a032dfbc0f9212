//! `--authentication-config`. tests/clients/test_sign_in.py compares its rules with kube-apiserver's.

use serde_json::{Value, json};
use tempfile::tempdir;

use super::issuer::{Issuer, configuration, encode};
use super::{REFUSED, RELOADED, bearer, replace, who, write};
use crate::support::{Binary, eventually, fail};

const FLAG: &str = "--authentication-config=sign-in.json";

#[tokio::test]
async fn each_issuer_vouches_for_its_own_tokens_only() {
    let dir = tempdir().unwrap();
    let (one, other) = (Issuer::start().await, Issuer::start().await);
    let mut by_rules = other.entry();
    by_rules["claimValidationRules"] =
        json!([{"expression": "claims.?team.orValue('') != ''", "message": "no team"}]);
    by_rules["claimMappings"] = json!({
        "username": {"expression": "claims.sub + '@' + claims.team"},
        "extra": [{"key": "example.com/team", "valueExpression": "[claims.team]"}],
    });
    by_rules["userValidationRules"] =
        json!([{"expression": "!user.username.startsWith('system:')"}]);
    write(
        dir.path(),
        "sign-in.json",
        configuration(&[one.entry(), by_rules]),
    );
    let admin = Binary::serve(dir.path(), &[FLAG]).await;

    let good = one.token(json!({"groups": ["dev"], "aud": ["else", "crdlite"]}));
    let ann = who(&bearer(&admin, &good)).await;
    assert_eq!(
        ann,
        json!({"username": "sso:ann", "groups": ["dev", "system:authenticated"]})
    );
    let review = json!({"spec": {"token": good}});
    let review = admin
        .post("/apis/authentication.k8s.io/v1/tokenreviews", review)
        .await
        .ok();
    assert_eq!(review["status"]["user"], ann);
    let member = who(&bearer(&admin, &other.token(json!({"team": "red"})))).await;
    assert_eq!(member["username"], "ann@red");
    assert_eq!(member["extra"], json!({"example.com/team": ["red"]}));

    let now = jiff::Timestamp::now().as_second();
    let parts: Vec<_> = good.split('.').collect();
    let with_algorithm = |name, signature| {
        format!(
            "{}.{}.{signature}",
            encode(json!({"alg": name}).to_string()),
            parts[1]
        )
    };
    let refused = [
        one.token(json!({"aud": "else"})),
        one.token(json!({"exp": now - 1})),
        one.token(json!({"exp": null})),
        one.token(json!({"nbf": now + 3600})),
        one.token(json!({"sub": 7})),
        other.token(json!({"iss": one.entry()["issuer"]["url"]})),
        other.token(json!({})),
        other.token(json!({"team": "red", "sub": "system:admin"})),
        with_algorithm("none", ""),
        with_algorithm("HS256", parts[2]),
        with_algorithm("RS256", parts[2]),
    ];
    for (index, token) in refused.iter().enumerate() {
        assert_eq!(
            bearer(&admin, token).get("/api").await.code,
            401,
            "token {index}"
        );
    }
}

#[tokio::test]
async fn keys_follow_the_issuer_and_outlast_its_absence() {
    let dir = tempdir().unwrap();
    let issuer = Issuer::start().await;
    issuer.state.lock().is_away = true;
    write(dir.path(), "sign-in.json", configuration(&[issuer.entry()]));
    let admin = Binary::serve(dir.path(), &[FLAG]).await;
    let first = bearer(&admin, &issuer.token(json!({})));
    let refusal = first.get("/api").await;
    assert_eq!(refusal.code, 401);
    assert!(
        refusal.body["message"]
            .as_str()
            .unwrap()
            .contains("cannot be fetched"),
        "{refusal:?}"
    );

    issuer.state.lock().is_away = false;
    eventually(async || first.get("/api").await.code == 200).await;
    issuer.state.lock().is_away = true;
    issuer.hook.seen();
    let mut renamed = issuer.entry();
    renamed["claimMappings"]["username"]["prefix"] = "new:".into();
    replace(
        dir.path(),
        "sign-in.json",
        configuration(&[renamed]),
        RELOADED,
    )
    .await;
    replace(dir.path(), "sign-in.json", "jwt: [", REFUSED).await;
    assert_eq!(who(&first).await["username"], "new:ann");
    assert_eq!(issuer.hook.seen(), Vec::<Value>::new());

    issuer.state.lock().is_away = false;
    issuer.state.lock().keys.clear();
    issuer.add_key();
    bearer(&admin, &issuer.token(json!({})))
        .get("/api")
        .await
        .ok();
    assert_eq!(first.get("/api").await.code, 401);
}

#[tokio::test]
async fn a_faulty_configuration_stops_the_start_and_names_its_field() {
    let dir = tempdir().unwrap();
    let issuer = Issuer::start().await;
    let cases = [
        (
            json!({"issuer": {"url": "http://127.0.0.1"}}),
            "jwt[0].issuer.url: must begin with https://",
        ),
        (
            json!({"issuer": {"audiences": ["a", "b"]}}),
            "jwt[0].issuer.audienceMatchPolicy",
        ),
        (
            json!({"issuer": {"certificateAuthority": "x"}}),
            "jwt[0].issuer.certificateAuthority",
        ),
        (
            json!({"claimMappings": {"username": {"prefix": null}}}),
            "jwt[0].claimMappings.username.prefix",
        ),
        (
            json!({"claimValidationRules": [{"expression": "claims."}]}),
            "claimValidationRules[0]: compilation failed",
        ),
        (
            json!({"claimValidationRule": []}),
            "unknown field `claimValidationRule`",
        ),
    ];
    for (change, want) in cases {
        let mut entry = issuer.entry();
        json_patch::merge(&mut entry, &change);
        write(dir.path(), "sign-in.json", configuration(&[entry]));
        let refusal = fail(dir.path(), &["serve", "--listen=127.0.0.1:0", FLAG]).await;
        assert!(refusal.contains(want), "{refusal}");
    }
}
