//! The explanation of a stuck deletion.

use super::*;

/// The lines of the tree, indented by their depth, and the remedies.
async fn why(client: &Client, query: &str) -> (Vec<String>, Vec<String>) {
    fn flatten(node: &Value, depth: usize, lines: &mut Vec<String>) {
        lines.push(format!(
            "{}{}",
            " ".repeat(depth),
            node["message"].as_str().unwrap()
        ));
        list_of(&node["causes"])
            .iter()
            .for_each(|cause| flatten(cause, depth + 1, lines));
    }
    let (answer, mut lines) = (
        client.get(&format!("/crdlite/v1/why?{query}")).await.ok(),
        Vec::new(),
    );
    flatten(&answer["tree"], 0, &mut lines);
    let command = |words: &Value| {
        list_of(words)
            .iter()
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join(" ")
    };
    (
        lines,
        list_of(&answer["remedies"]).iter().map(command).collect(),
    )
}

#[tokio::test]
async fn the_tree_crosses_types_and_folds_like_causes() {
    let api = start().await;
    api.make_many(WIDGETS, "w", 50, held()).await;
    let owner = api
        .make(
            WIDGETS,
            "owner",
            json!({"finalizers": ["foregroundDeletion"]}),
        )
        .await;
    api.make(GADGETS, "part", held_and_owned_by(&[&owner]))
        .await;
    api.remove(WIDGET_CRD).await;
    api.pass(12).await;
    let (lines, remedies) = why(&api, "resource=crd&name=widgets.example.com").await;
    let want = [
        "crd/widgets.example.com: terminating for 12s",
        " waits for 51 instances",
        "  50 widgets.example.com in default, such as w-0: terminating for up to 12s",
        "   finalizer example.com/hold, added by maker",
        "  widgets.example.com/owner in default: terminating for 12s",
        "   waits for 1 blocking dependent",
        "    gadgets.example.com/part in default: terminating for 12s",
        "     finalizer example.com/hold, added by maker",
        "     grace period: 18s left of 30s",
    ];
    assert_eq!(lines, want);
    let want = [
        "crdlite release crd/widgets.example.com --instances --finalizer example.com/hold --reason TEXT",
        "crdlite release gadgets.example.com/part -n default --finalizer example.com/hold --reason TEXT",
        "kubectl delete gadgets.example.com/part -n default --grace-period=0 --force --wait=false",
    ];
    assert_eq!(remedies, want);
}

#[tokio::test]
async fn a_deep_chain_is_skipped_down_to_its_root_cause() {
    let api = start().await;
    api.make_chain(100).await;
    api.remove(&at(WIDGETS, "link-0?propagationPolicy=Foreground"))
        .await;
    let (lines, remedies) = why(&api, "resource=widgets&name=link-0").await;
    let end: Vec<_> = lines[10..].iter().map(|line| line.trim()).collect();
    let want = [
        "through 94 objects waiting only for their own dependents",
        "widgets.example.com/link-99 in default: terminating for 0s",
        "finalizer example.com/hold, added by maker",
    ];
    assert_eq!((end, remedies.len()), (want.to_vec(), 1));
}

#[tokio::test]
async fn each_other_cause_is_named() {
    let api = start_with(TestServer::builder().garbage_collector(false)).await;
    api.make(WIDGETS, "a", json!({})).await;
    api.annotate(
        "widgets.example.com",
        json!({"lifecycle.crdlite/protect": "while-instances-exist"}),
    )
    .await
    .ok();
    api.remove(&at(WIDGETS, "a?propagationPolicy=Orphan")).await;
    api.post(
        NAMESPACES,
        json!({"metadata": {"name": "team"}, "spec": {"finalizers": [HOLD]}}),
    )
    .await
    .ok();
    api.remove(&at(NAMESPACES, "team")).await;
    let cases = [
        (
            "resource=widgets&name=a",
            "finalizer orphan is the garbage collector's, and that is turned off",
        ),
        (
            "resource=crd&name=widgets.example.com",
            "while it has instances, and it has 1",
        ),
        ("resource=ns&name=team", "finalizer example.com/hold"),
        ("resource=crd&name=globes.example.com", "not being deleted"),
    ];
    for (query, want) in cases {
        let (lines, _) = why(&api, query).await;
        assert!(lines.last().unwrap().contains(want), "{lines:?}");
    }
}

#[tokio::test]
async fn a_dead_conversion_hook_is_named_and_stops_no_tool() {
    let api = start().await;
    api.make(WIDGETS, "a", held()).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/convert", listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let mut definition = api.get(WIDGET_CRD).await.ok();
    let mut second = definition["spec"]["versions"][0].clone();
    (second["name"], second["storage"]) = ("v2".into(), false.into());
    definition["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .push(second);
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}});
    definition["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    api.put(WIDGET_CRD, definition).await.ok();
    api.remove(WIDGET_CRD).await;
    let (lines, _) = why(&api, "resource=crd&name=widgets.example.com").await;
    assert!(lines.last().unwrap().contains(&url), "{lines:?}");
    api.get("/crdlite/v1/preview?resource=crd&name=widgets.example.com")
        .await
        .ok();
    let release = json!({"object": {"resource": "widgets", "name": "a"}, "finalizer": HOLD, "reason": "test"});
    api.post("/crdlite/v1/release", release).await.ok();
    api.server.settle().await.unwrap();
    assert!(!api.exists(WIDGET_CRD).await);
}

#[tokio::test]
async fn the_list_is_oldest_first_and_comes_in_pages() {
    let api = start().await;
    for (collection, name) in [(WIDGETS, "z"), (GLOBES, "m"), (GADGETS, "a")] {
        api.make(collection, name, held()).await;
        api.remove(&at(collection, name)).await;
        api.pass(5).await;
    }
    let first = api.get("/crdlite/v1/why?limit=2").await.ok();
    let ages: Vec<_> = list_of(&first["items"])
        .iter()
        .map(|item| (item["object"]["name"].clone(), item["seconds"].clone()))
        .collect();
    assert_eq!(json!(ages), json!([["z", 15], ["m", 10]]));
    let rest = api
        .get(&format!(
            "/crdlite/v1/why?limit=2&continue={}",
            first["continue"].as_str().unwrap()
        ))
        .await
        .ok();
    let object = json!({"resource": "gadgets.example.com", "namespace": "default", "name": "a"});
    assert_eq!(
        rest,
        json!({"items": [{"object": object, "seconds": 5, "finalizers": [HOLD], "graceSecondsLeft": 25}]})
    );
    assert_eq!(
        list_of(&api.get("/crdlite/v1/why?namespace=default").await.ok()["items"]).len(),
        2
    );
}

#[tokio::test]
async fn a_resource_is_spelled_as_for_kubectl_and_bad_input_is_refused() {
    let api = start().await;
    api.make(GADGETS, "a", json!({})).await;
    let mut rival = crd("Widget");
    (rival["metadata"]["name"], rival["spec"]["group"]) =
        ("widgets.rival.org".into(), "rival.org".into());
    api.define(rival).await;
    for spelling in [
        "gadgets",
        "gadget",
        "Gadget",
        "gd",
        "gd.example.com",
        "gadgets.example",
        "gadgets.v1.example.com",
    ] {
        let (lines, _) = why(&api, &format!("resource={spelling}&name=a")).await;
        assert_eq!(
            lines,
            ["gadgets.example.com/a in default: not being deleted"],
            "{spelling}"
        );
    }
    let cases = [
        (
            "why?resource=widgets&name=a",
            400,
            "widgets.example.com or widgets.rival.org",
        ),
        (
            "why?resource=things&name=a",
            404,
            "resource type \"things\"",
        ),
        (
            "why?resource=gadgets.v2.example.com&name=a",
            404,
            "resource type",
        ),
        ("why?resource=gadgets&name=b", 404, "\"b\" not found"),
        ("why?resource=gadgets&name=%00", 404, "not found"),
        ("why?resource=gadgets", 400, "name is required"),
        ("why?continue=x", 400, "continue"),
        ("why?limit=-1", 400, "limit"),
        (
            "preview?resource=gadgets&name=a&cascade=all",
            400,
            "cascade",
        ),
        ("preview", 400, "resource is required"),
        ("releases?continue=x", 400, "continue"),
        ("release", 405, "method"),
    ];
    for (request, code, want) in cases {
        let refused = api.get(&format!("/crdlite/v1/{request}")).await;
        assert!(
            refused.code == code && refused.body["message"].as_str().unwrap().contains(want),
            "{request}: {refused:?}"
        );
    }
}

#[tokio::test]
async fn no_tool_shows_what_the_caller_may_not_read() {
    let api = start().await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    api.make(
        GADGETS,
        "covert",
        json!({"finalizers": ["covert.example.com/a", HOLD], "ownerReferences": [owner]}),
    )
    .await;
    api.remove(&at(WIDGETS, "owner?propagationPolicy=Foreground"))
        .await;
    let release = json!({"object": {"resource": "gadgets", "name": "covert"}, "finalizer": HOLD, "reason": "test"});
    api.post("/crdlite/v1/release", release).await.ok();
    let ann = api
        .user_with("ann", vec![may(&["get", "list"], "widgets")])
        .await;
    for route in ["why", "preview", "relatives"] {
        assert_eq!(
            ann.get(&format!("/crdlite/v1/{route}?resource=gadgets&name=covert"))
                .await
                .code,
            403,
            "{route}"
        );
    }
    let about = |route| format!("{route}?resource=widgets&name=owner");
    for request in [
        about("why"),
        about("preview"),
        about("relatives"),
        "why".into(),
        "types".into(),
        "releases".into(),
    ] {
        let path = format!("/crdlite/v1/{request}");
        assert!(
            api.get(&path).await.ok().to_string().contains("gadgets"),
            "{request}"
        );
        let shown = ann.get(&path).await.ok().to_string();
        assert!(
            !shown.contains("covert") && !shown.contains("gadgets"),
            "{request}: {shown}"
        );
        assert_eq!(
            api.with_header("impersonate-user", "bob")
                .get(&path)
                .await
                .code,
            403,
            "{request}"
        );
    }
    assert_eq!(
        why(&ann, "resource=widgets&name=owner").await.0[2],
        "  1 object that you may not read"
    );
}

#[tokio::test]
async fn the_dependents_that_block_are_named_and_no_others() {
    let api = start().await;
    let owner = api.make(WIDGETS, "owner", json!({})).await;
    for (name, field, value) in [
        ("lower-case", "kind", json!("widget")),
        ("unknown", "kind", json!("Nope")),
        ("loose", "blockOwnerDeletion", json!(false)),
    ] {
        let mut to = owner.clone();
        to[field] = value;
        api.make(WIDGETS, name, held_and_owned_by(&[&to])).await;
    }
    api.remove(&at(WIDGETS, "owner?propagationPolicy=Foreground"))
        .await;
    let want = [
        "widgets.example.com/owner in default: terminating for 0s",
        " waits for 1 blocking dependent",
        "  widgets.example.com/lower-case in default: terminating for 0s",
        "   finalizer example.com/hold, added by maker",
    ];
    assert_eq!(why(&api, "resource=widgets&name=owner").await.0, want);
}

#[tokio::test]
async fn a_claims_user_is_named_and_so_is_the_wait_for_pods() {
    let api = start().await;
    api.make_team_with_pod().await;
    api.remove("/api/v1/namespaces/team/persistentvolumeclaims/data")
        .await;
    api.make("/api/v1/namespaces/team/configmaps", "settings", json!({}))
        .await;
    api.remove(&at(NAMESPACES, "team")).await;
    let want = [
        "ns/team: terminating for 0s",
        " waits for 3 objects",
        "  persistentvolumeclaims/data in team: terminating for 0s",
        "   finalizer kubernetes.io/pvc-protection: it is used by pods/app in team",
        "  pods/app in team: terminating for 0s",
        "   grace period: 30s left of 30s",
        "  1 object that cleanup leaves until the Pods are gone",
    ];
    assert_eq!(why(&api, "resource=ns&name=team").await.0, want);
    let ann = api
        .user_with("ann", vec![may(&["get"], "persistentvolumeclaims")])
        .await;
    let (lines, _) = why(&ann, "resource=pvc&namespace=team&name=data").await;
    assert!(
        lines[1].ends_with("an object that you may not read"),
        "{lines:?}"
    );
}

#[tokio::test]
async fn a_finalizer_whose_manager_has_no_name_is_traced_to_its_user() {
    let api = start().await;
    api.make(WIDGETS, "a", json!({})).await;
    let ann = api.user_with("ann", vec![may(&["patch"], "widgets")]).await;
    let path = at(WIDGETS, "a");
    let nameless = ann.with_header("user-agent", "");
    nameless
        .patch(&path, json!({"metadata": held()}))
        .await
        .ok();
    api.patch(&path, json!({"metadata": {"labels": {"a": "b"}}}))
        .await
        .ok();
    api.remove(&path).await;
    let (lines, _) = why(&api, "resource=widgets&name=a").await;
    assert_eq!(
        lines[1],
        " finalizer example.com/hold, added by the user ann"
    );
}
