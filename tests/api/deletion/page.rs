//! Signing a browser in to the page. tests/clients/test_page.py looks at the page itself.

use super::*;

/// Follows a user's link as a browser would, and gives that browser.
async fn sign_in(api: &Api, user: &Client) -> Client {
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
    browser.with_header("cookie", &format!("other=1; {cookie}"))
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
