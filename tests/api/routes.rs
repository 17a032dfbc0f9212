//! Plays routes.txt: each route serves a caller who has the rights of its row, and refuses one who lacks any.

use serde_json::{Value, json};

use crate::access::holder_of;
use crate::support::{Api, Binary, Client, WIDGETS, crd, widget};

const TABLE: &str = include_str!("routes.txt");

fn rule(right: &str, method: &str, path: &str) -> Value {
    match right.split_once(':') {
        Some((verb, resource)) => {
            json!({"apiGroups": ["*"], "resources": [resource], "verbs": [verb]})
        }
        None => {
            json!({"nonResourceURLs": [path.split('?').next()], "verbs": [method.to_lowercase()]})
        }
    }
}

#[tokio::test]
async fn each_route_needs_the_rights_of_its_row() {
    let dir = tempfile::tempdir().unwrap();
    let admin = Binary::serve(dir.path(), &["--testing", "--trash-age=60"]).await;
    admin.define(crd("Widget")).await;
    let mut covert = widget("covert");
    covert["metadata"]["finalizers"] = json!(["example.com/a", "example.com/b", "example.com/c"]);
    let created = admin.post(WIDGETS, covert).await.ok();
    admin.delete(&format!("{WIDGETS}/covert")).await.ok();
    let release = |finalizer| json!({"object": {"resource": "widgets", "name": "covert"}, "finalizer": finalizer, "reason": "-"});
    admin
        .post("/crdlite/v1/release", release("example.com/a"))
        .await
        .ok();

    let mut users = (0..).map(|number| format!("user-{number}"));
    let mut user_with =
        async |rules: Vec<Value>| holder_of(&admin, &users.next().unwrap(), rules.into()).await;
    let stranger = admin.with_header("authorization", "");
    let nobody = user_with(Vec::new()).await;
    let almighty = user_with(vec![rule("*:*", "", ""), rule("path", "*", "*")]).await;

    for row in TABLE.lines().filter(|row| row.starts_with(['/', '-'])) {
        let words: Vec<_> = row.split_whitespace().collect();
        let [_, method, path, rights @ ..] = &words[..] else {
            panic!("{row}");
        };
        let body = match *path {
            "/crdlite/v1/release" => release("example.com/b").to_string(),
            "/crdlite/v1/revert" => json!({"object": {"resource": "widgets", "name": "covert"}, "to": created["metadata"]["resourceVersion"]}).to_string(),
            "/crdlite/v1/undelete" => json!({"object": {"resource": "widgets", "name": "covert"}, "dryRun": true}).to_string(),
            _ if ["GET", "HEAD"].contains(method) => String::new(),
            _ => "{}".to_owned(),
        };
        let send = async |client: &Client| {
            client
                .send(method, path, "application/json", body.clone())
                .await
        };
        if rights != ["nothing"] {
            assert_eq!(send(&stranger).await.code, 401, "{row}");
        }
        let entitled = match rights {
            ["nothing"] => stranger.clone(),
            ["login"] => nobody.clone(),
            ["masters"] => {
                assert_eq!(send(&almighty).await.code, 403, "{row}");
                admin.clone()
            }
            _ => {
                let rules: Vec<_> = rights
                    .iter()
                    .map(|right| rule(right, method, path))
                    .collect();
                for (index, right) in rights.iter().enumerate() {
                    let mut others = rules.clone();
                    others.remove(index);
                    // The right to an object is not the right to its subresources.
                    let whole = right.split_once('/').map(|(whole, _)| whole);
                    others.extend(whole.map(|whole| rule(whole, method, path)));
                    let code = send(&user_with(others).await).await.code;
                    assert_eq!(code, 403, "without {right}: {row}");
                }
                user_with(rules).await
            }
        };
        let answer = send(&entitled).await;
        assert!(![401, 403, 405].contains(&answer.code), "{row}: {answer:?}");
        if !row.starts_with('-') {
            assert_ne!(answer.code, 404, "{row}");
        }
        if rights != ["masters"] && !row.contains(":widgets") {
            assert!(!answer.body.to_string().contains("covert"), "{row}");
        }
    }
}

#[tokio::test]
async fn each_subresource_has_a_row() {
    let api = Api::start().await;
    let paths = api.get("/").await.ok();
    let mut seen = 0;
    for path in paths["paths"].as_array().unwrap() {
        let path = path.as_str().unwrap();
        if !path.starts_with("/api") {
            continue;
        }
        let listed = api.get(path).await.ok();
        for resource in listed["resources"].as_array().into_iter().flatten() {
            if let Some((_, subresource)) = resource["name"].as_str().unwrap().split_once('/') {
                let ending = format!("/{subresource}");
                assert!(
                    TABLE.lines().any(|row| row.ends_with(&ending)),
                    "{resource}"
                );
                seen += 1;
            }
        }
    }
    assert!(seen > 0);
}
