//! Signing a browser in to the page. tests/clients/test_page.py looks at the page itself.

use super::*;

/// Follows a user's link as a browser would, and gives that browser.
async fn sign_in(api: &Api, user: &Client) -> Client {
    browser_with(api, &cookie_of(api, user).await)
}

fn browser_with(api: &Api, cookie: &str) -> Client {
    api.with_header("authorization", "")
        .with_header("cookie", &format!("other=1; {cookie}"))
}

async fn cookie_of(api: &Api, user: &Client) -> String {
    let link = user.post("/crdlite/v1/ui-link", json!({})).await.ok();
    let browser = api.with_header("authorization", "");
    let answer = browser.get(link["path"].as_str().unwrap()).await;
    assert_eq!(
        (answer.code, answer.headers["location"].to_str().unwrap()),
        (303, "./")
    );
    let (cookie, attributes) = answer.headers["set-cookie"]
        .to_str()
        .unwrap()
        .split_once(';')
        .unwrap();
    assert!(
        attributes.contains("HttpOnly") && attributes.contains("Secure"),
        "{attributes}"
    );
    cookie.to_owned()
}

#[tokio::test]
async fn a_link_opens_the_page_and_nothing_else() {
    let api = start().await;
    let stranger = api.with_header("authorization", "");
    for path in [
        "/crdlite/ui/",
        "/crdlite/ui/page.js",
        "/crdlite/ui/?ticket=e30.e30",
        "/crdlite/v1/types",
    ] {
        assert_eq!(stranger.get(path).await.code, 401, "{path}");
    }
    let browser = sign_in(&api, &api).await;
    let page = browser.get("/crdlite/ui/").await;
    assert!(
        page.headers["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'")
    );
    browser.get("/crdlite/v1/types").await.ok();
    for (method, path) in [
        ("GET", WIDGETS),
        ("POST", "/crdlite/v1/release"),
        ("POST", "/crdlite/v1/ui-link"),
        ("POST", "/crdlite/v1/rotate-token"),
    ] {
        assert_eq!(
            browser
                .send(method, path, "application/json", "{}")
                .await
                .code,
            401,
            "{path}"
        );
    }
    api.post("/crdlite/v1/rotate-token", json!({})).await.ok();
    assert_eq!(browser.get("/crdlite/ui/").await.code, 401);
}

#[tokio::test]
async fn the_browser_has_the_rights_of_whoever_asked_for_the_link() {
    let api = start().await;
    let ann = api.user_with("ann", vec![may(&["list"], "globes")]).await;
    let types = sign_in(&api, &ann)
        .await
        .get("/crdlite/v1/types")
        .await
        .ok();
    assert_eq!(
        list_of(&types["items"])
            .iter()
            .map(|known| &known["kind"])
            .collect::<Vec<_>>(),
        ["Globe"]
    );
}

#[tokio::test]
async fn the_drawing_has_owners_and_dependents_and_marks_what_blocks() {
    let api = start().await;
    api.make_chain(3).await;
    api.remove(&at(WIDGETS, "link-1?propagationPolicy=Foreground"))
        .await;
    let drawing = api
        .get("/crdlite/v1/relatives?resource=widgets&name=link-1")
        .await
        .ok();
    let objects: Vec<_> = list_of(&drawing["objects"])
        .iter()
        .map(|each| [&each["object"]["name"], &each["generation"]])
        .collect();
    assert_eq!(
        json!(objects),
        json!([["link-1", 0], ["link-0", -1], ["link-2", 1]])
    );
    let link = |owner, dependent, blocks| json!({"owner": owner, "dependent": dependent, "contains": false, "blocks": blocks});
    assert_eq!(
        drawing["links"],
        json!([link(1, 0, false), link(0, 2, true)])
    );
}

#[tokio::test]
async fn a_cookie_ends_with_the_token_that_asked_for_it() {
    let folder = tempfile::tempdir().unwrap();
    let tokens = folder.path().join("tokens.csv");
    std::fs::write(&tokens, "old,ann,1\n").unwrap();
    let settings = TestServer::builder().configure(|server| server.token_file(&tokens));
    let mut api = start_with(settings).await;
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    let robot = json!({"metadata": {"name": "robot"}});
    api.post(accounts, robot.clone()).await.ok();
    let issued = api.post(&at(accounts, "robot/token"), json!({})).await.ok();
    let mut cookies = Vec::new();
    for (user, token) in [
        ("ann", "old"),
        (
            "system:serviceaccount:default:robot",
            issued["status"]["token"].as_str().unwrap(),
        ),
    ] {
        api.user_with(user, Vec::new()).await;
        let holder = api.with_header("authorization", &format!("Bearer {token}"));
        cookies.push(cookie_of(&api, &holder).await);
    }
    let codes = async |api: &Api| {
        let mut codes = Vec::new();
        for cookie in &cookies {
            codes.push(
                browser_with(api, cookie)
                    .get("/crdlite/v1/types")
                    .await
                    .code,
            );
        }
        codes
    };
    api.restart().await;
    assert_eq!(codes(&api).await, [200, 200]);
    api.delete(&at(accounts, "robot")).await.ok();
    api.post(accounts, robot).await.ok();
    assert_eq!(codes(&api).await, [200, 401]);
    std::fs::write(&tokens, "new,ann,1\n").unwrap();
    api.restart().await;
    assert_eq!(codes(&api).await, [401, 401]);
}

#[tokio::test]
async fn a_cookie_ends_with_the_right_to_impersonate() {
    let folder = tempfile::tempdir().unwrap();
    let tokens = folder.path().join("tokens.csv");
    std::fs::write(&tokens, "token,ann,1\n").unwrap();
    let api = start_with(TestServer::builder().configure(|server| server.token_file(tokens))).await;
    api.user_with("ann", vec![may(&["impersonate"], "users")])
        .await;
    let as_bob = api.user_with("bob", Vec::new()).await;
    let browser = sign_in(&api, &as_bob.with_header("authorization", "Bearer token")).await;
    browser.get("/crdlite/v1/types").await.ok();
    let as_other = browser.with_header("impersonate-user", "cat");
    assert_eq!(as_other.get("/crdlite/v1/types").await.code, 401);
    api.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/ann")
        .await
        .ok();
    assert_eq!(browser.get("/crdlite/v1/types").await.code, 403);
}

/// The names on every page of a list.
async fn names_in(client: &Client, request: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut token = String::new();
    loop {
        let page = client
            .get(&format!("/crdlite/v1/{request}&limit=2{token}"))
            .await
            .ok();
        for item in list_of(&page["items"]) {
            let name = item.get("object").unwrap_or(item)["name"].as_str();
            names.push(name.unwrap().to_owned());
        }
        let Some(next) = page["continue"].as_str() else {
            return names;
        };
        token = format!(
            "&continue={}",
            form_urlencoded::byte_serialize(next.as_bytes()).collect::<String>()
        );
    }
}

#[tokio::test]
async fn lists_filter_and_page_within_the_namespaces_that_a_user_may_read() {
    let api = start().await;
    api.make_many(WIDGETS, "covert-a", 30, held()).await;
    api.remove(WIDGETS).await;
    api.pass(1).await;
    let group = "rbac.authorization.k8s.io";
    for team in ["blue", "red"] {
        api.make(NAMESPACES, team, json!({})).await;
        let at_home = |plural| format!("/apis/example.com/v1/namespaces/{team}/{plural}");
        api.make_many(&at_home("widgets"), &format!("{team}-a"), 3, held())
            .await;
        api.make(&at_home("gadgets"), &format!("{team}-ab"), json!({}))
            .await;
        api.remove(&at_home("widgets")).await;
        let binding = json!({
            "apiVersion": format!("{group}/v1"), "kind": "RoleBinding", "metadata": {"name": "ann", "namespace": team},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "reader"},
            "subjects": [{"apiGroup": group, "kind": "User", "name": "ann"}],
        });
        api.server.apply_object(&[binding]).await.unwrap();
    }
    let reading = ["widgets", "gadgets"].map(|plural| may(&["get", "list"], plural));
    api.user_with("reader", reading.to_vec()).await;
    let ann = api.user_with("ann", Vec::new()).await;

    let first = ann.get("/crdlite/v1/why?limit=5").await.ok();
    assert_eq!(list_of(&first["items"]).len(), 5);
    let cases: [(&str, &[&str]); 6] = [
        ("why?contains=RED-", &["red-a-0", "red-a-1", "red-a-2"]),
        ("objects?contains=A-2", &["blue-a-2", "red-a-2"]),
        (
            "objects?namespace=red",
            &["red-a-0", "red-a-1", "red-a-2", "red-ab"],
        ),
        ("objects?resource=gd", &["blue-ab", "red-ab"]),
        ("objects?contains=%25", &[]),
        ("objects?contains=red_a", &[]),
    ];
    for (request, want) in cases {
        let mut names = names_in(&ann, request).await;
        names.sort();
        assert_eq!(names, want, "{request}");
    }
    assert_eq!(names_in(&ann, "objects?contains=a").await.len(), 8);
    assert_eq!(names_in(&api, "objects?contains=-a-").await.len(), 36);
    let types = ann.get("/crdlite/v1/types").await.ok();
    let counts = list_of(&types["items"]).iter();
    let counts: Vec<_> = counts
        .map(|known| [&known["kind"], &known["objects"], &known["terminating"]])
        .collect();
    assert_eq!(json!(counts), json!([["Gadget", 2, 0], ["Widget", 6, 6]]));
    assert_eq!(ann.get("/crdlite/v1/causes").await.ok()["terminating"], 6);
}

#[tokio::test]
async fn no_route_of_the_page_shows_a_secrets_value() {
    let api = start().await;
    let secret = json!({
        "metadata": {"name": "key", "annotations": {"copy": "c2VzYW1l"}},
        "data": {"password": "c2VzYW1l"},
    });
    api.post("/api/v1/namespaces/default/secrets", secret)
        .await
        .ok();
    let browser = sign_in(&api, &api).await;
    for route in ["object", "history"] {
        let answer = browser
            .get(&format!("/crdlite/v1/{route}?resource=secret&name=key"))
            .await;
        let shown = answer.ok().to_string();
        assert!(
            shown.contains("(hidden)") && !shown.contains("c2VzYW1l"),
            "{shown}"
        );
    }
}
