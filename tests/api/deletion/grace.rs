//! Grace periods and the pre-stop hook.

use std::collections::HashSet;

use super::hook::Hook;
use super::*;
use crate::support::soon;

impl Api {
    /// Checks that a Gadget lasts for all but the last of so many seconds.
    async fn assert_goes_after(&self, name: &str, seconds: u64) {
        self.pass(seconds - 1).await;
        assert!(self.exists(&at(GADGETS, name)).await, "{name} went early");
        self.pass(1).await;
        assert!(!self.exists(&at(GADGETS, name)).await, "{name} is late");
    }

    /// Waits until one call of a hook has ended so.
    async fn await_hook_result(&self, result: &str) {
        let series = format!("crdlite_pre_stop_hook_duration_seconds_count{{result=\"{result}\"}}");
        soon(async { while self.metric(&series).await != Some(1.0) {} }).await;
    }
}

#[tokio::test]
async fn only_a_type_that_opts_in_is_graceful() {
    let api = start().await;
    let pods = "/api/v1/namespaces/default/pods";
    let spec = json!({"nodeName": "node", "containers": [{"name": "main", "image": "app"}]});
    api.post(pods, json!({"metadata": {"name": "a"}, "spec": spec}))
        .await
        .ok();
    for collection in [WIDGETS, GADGETS] {
        api.make(collection, "a", json!({})).await;
    }
    for (collection, want) in [(WIDGETS, &NOTHING[..]), (GADGETS, &["a*"]), (pods, &["a*"])] {
        api.remove(&at(collection, "a?gracePeriodSeconds=10")).await;
        assert_eq!(api.survey(collection).await, want, "{collection}");
    }
    api.pass(10).await;
    assert_eq!(api.survey(pods).await, NOTHING);
}

#[tokio::test]
async fn a_malformed_or_unknown_annotation_makes_the_definition_invalid() {
    let api = start().await;
    let cases = [
        (json!({GRACE: "30s"}), "must be a whole number"),
        (json!({"lifecycle.crdlite/grace": "30"}), "supported values"),
        (
            json!({"lifecycle.crdlite/protect": "true"}),
            "supported values",
        ),
        (
            json!({GRACE: "30", "lifecycle.crdlite/pre-stop-url": "http://127.0.0.1:1"}),
            "https://",
        ),
        (
            json!({GRACE: "30", "lifecycle.crdlite/grace-period-path": "spec"}),
            "must be a path",
        ),
    ];
    for (annotations, want) in cases {
        let mut new = crd("Thing");
        new["metadata"]["annotations"] = annotations.clone();
        for refused in [
            api.post(CRDS, new).await,
            api.annotate("widgets.example.com", annotations).await,
        ] {
            let cause = &refused.body["details"]["causes"][0];
            assert_eq!(refused.code, 422, "{want}");
            assert!(
                cause["field"]
                    .as_str()
                    .unwrap()
                    .starts_with("metadata.annotations"),
                "{cause}"
            );
            assert!(cause["message"].as_str().unwrap().contains(want), "{cause}");
        }
    }
}

#[tokio::test]
async fn the_period_is_the_requests_else_the_objects_else_the_types() {
    let api = start().await;
    let cases = [
        (None, None, 30),
        (None, Some(7), 7),
        (None, Some(0), 0),
        (Some(50), Some(7), 50),
        (Some(0), Some(7), 0),
        (Some(-5), None, 1),
        (None, Some(-5), 1),
        (Some(i64::MAX), None, i64::MAX),
    ];
    for (n, (asked, own, want)) in cases.into_iter().enumerate() {
        let (mut object, path) = (
            instance(GADGETS, &format!("g{n}"), held()),
            format!("{GADGETS}/g{n}"),
        );
        object["spec"] = json!({"grace": own});
        api.post(GADGETS, object).await.ok();
        let query = asked
            .map(|seconds| format!("?gracePeriodSeconds={seconds}"))
            .unwrap_or_default();
        assert_eq!(
            grace(&api.remove(&format!("{path}{query}")).await),
            Some(want),
            "{asked:?} {own:?}"
        );
        assert_eq!(
            grace(&api.remove(&path).await),
            Some(want),
            "a later default replaced {asked:?} {own:?}"
        );
    }
    api.pass(3600).await;
    assert_eq!(
        grace(&api.get(&at(GADGETS, "g7")).await.ok()),
        Some(i64::MAX)
    );
}

#[tokio::test]
async fn a_repeated_delete_only_shortens() {
    let api = start().await;
    api.make(GADGETS, "a", json!({})).await;
    api.make(GADGETS, "late", json!({})).await;
    let start = deadline(&api.remove(&at(GADGETS, "a")).await).unwrap() - 30;
    api.remove(&at(GADGETS, "late")).await;
    api.pass(10).await;
    let cases = [
        ("a", "", 30, 30),
        ("a", "30", 30, 30),
        ("a", "60", 30, 30),
        ("a", "15", 15, 15),
        ("late", "5", 10, 1),
    ];
    for (name, asked, ends, period) in cases {
        let query = if asked.is_empty() {
            ""
        } else {
            "?gracePeriodSeconds="
        };
        let answer = api.remove(&format!("{GADGETS}/{name}{query}{asked}")).await;
        assert_eq!(
            (deadline(&answer), grace(&answer)),
            (Some(start + ends), Some(period)),
            "{name} {asked}"
        );
    }
    api.assert_goes_after("a", 5).await;
}

#[tokio::test]
async fn a_restart_counts_what_is_left_of_a_period() {
    let mut api = start().await;
    api.make(GADGETS, "a", json!({})).await;
    api.remove(&at(GADGETS, "a")).await;
    api.pass(20).await;
    api.restart().await;
    api.assert_goes_after("a", 10).await;
}

#[tokio::test]
async fn a_restart_under_an_earlier_wall_clock_counts_no_more_than_the_period() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("db");
    let api = start_with(in_file(&file)).await;
    api.pass(86_400).await;
    api.make(GADGETS, "a", json!({})).await;
    api.remove(&at(GADGETS, "a")).await;
    drop(api);
    Api::with(in_file(&file))
        .await
        .assert_goes_after("a", 30)
        .await;
}

#[tokio::test]
async fn the_time_of_the_hook_counts_against_the_period() {
    let api = start().await;
    let mut hook = Hook::install(&api).await;
    let reference = api.make(GADGETS, "a", json!({})).await;
    api.remove(&at(GADGETS, "a")).await;
    let call = hook.call().await;
    assert_eq!(
        (
            &call.body["secondsLeft"],
            &call.body["object"]["metadata"]["uid"]
        ),
        (&json!(30), &reference["uid"])
    );
    assert_eq!(grace(&call.body["object"]), Some(30));
    api.pass(10).await;
    call.answer.send(200).unwrap();
    api.await_hook_result("success").await;
    api.assert_goes_after("a", 20).await;
    assert!(hook.calls.is_empty());
}

#[tokio::test]
async fn the_hook_is_cut_off_at_a_shortened_deadline_and_skipped_at_zero() {
    let api = start().await;
    let mut hook = Hook::install(&api).await;
    for name in ["skipped", "shortened", "forced"] {
        api.make(GADGETS, name, held()).await;
    }
    api.remove(&at(GADGETS, "skipped?gracePeriodSeconds=0"))
        .await;
    for (name, period) in [("shortened", 5), ("forced", 0)] {
        api.remove(&at(GADGETS, name)).await;
        let mut call = hook.call().await;
        assert_eq!(call.body["object"]["metadata"]["name"], name);
        api.remove(&format!("{GADGETS}/{name}?gracePeriodSeconds={period}"))
            .await;
        api.pass(period).await;
        soon(call.answer.closed()).await;
    }
    assert!(hook.calls.is_empty());
}

#[tokio::test]
async fn a_call_that_a_restart_broke_off_is_made_again() {
    let api = start().await;
    let mut hook = Hook::install(&api).await;
    api.make(GADGETS, "a", json!({})).await;
    api.remove(&at(GADGETS, "a")).await;
    let _hanging = hook.call().await;
    api.pass(12).await;
    api.server.restart().await.unwrap();
    assert_eq!(hook.call().await.body["secondsLeft"], 18);
}

#[tokio::test]
async fn a_failure_of_the_hook_is_reported_and_extends_nothing() {
    let api = start().await;
    let mut hook = Hook::install(&api).await;
    api.make(GADGETS, "a", json!({})).await;
    api.remove(&at(GADGETS, "a")).await;
    hook.call().await.answer.send(503).unwrap();
    api.await_hook_result("failure").await;
    let events = api.get("/api/v1/namespaces/default/events").await.ok();
    assert_eq!(events["items"][0]["reason"], "FailedPreStopHook");
    let why = api
        .get("/crdlite/v1/why?resource=gadgets&name=a")
        .await
        .ok();
    let failure = why["tree"]["causes"][0]["causes"][0]["message"]
        .as_str()
        .unwrap();
    assert!(
        failure.contains(&hook.url) && failure.contains("503"),
        "{failure}"
    );
    api.assert_goes_after("a", 30).await;
}

#[tokio::test]
async fn expiry_spares_a_successor_and_leaves_finalizers_their_hold() {
    let api = start().await;
    api.make(GADGETS, "reborn", json!({})).await;
    api.make(GADGETS, "held", held()).await;
    api.remove(&at(GADGETS, "reborn")).await;
    let marked = api.remove(&at(GADGETS, "held")).await;
    api.remove(&at(GADGETS, "reborn?gracePeriodSeconds=0"))
        .await;
    api.make(GADGETS, "reborn", json!({})).await;
    api.pass(100).await;
    assert_eq!(api.survey(GADGETS).await, ["held*", "reborn"]);
    let expired = api.get(&at(GADGETS, "held")).await.ok();
    assert_eq!(
        (deadline(&expired), grace(&expired)),
        (deadline(&marked), Some(0))
    );
    let series = |name| format!("crdlite_{name}{{resource=\"gadgets.example.com\"}}");
    assert_eq!(api.metric(&series("terminating_objects")).await, Some(1.0));
    assert_eq!(
        api.metric(&series("oldest_terminating_seconds")).await,
        Some(100.0)
    );
}

#[tokio::test]
async fn calls_of_the_hook_beyond_the_limit_wait_for_a_turn() {
    const TURNS: usize = 512;
    const WAITING: usize = 8;
    let api = start().await;
    let mut hook = Hook::install(&api).await;
    api.make_many(GADGETS, "g", TURNS + WAITING, json!({}))
        .await;
    api.remove(GADGETS).await;
    let mut hanging = Vec::new();
    while hanging.len() < TURNS {
        hanging.push(hook.call().await);
    }
    api.pass(10).await;
    assert!(hook.calls.is_empty());
    let mut called: HashSet<_> = hanging
        .iter()
        .map(|call| call.body["object"]["metadata"]["name"].clone())
        .collect();
    hanging.pop().unwrap().answer.send(200).unwrap();
    for _ in 0..WAITING {
        let call = hook.call().await;
        assert_eq!(call.body["secondsLeft"], 20);
        assert!(called.insert(call.body["object"]["metadata"]["name"].clone()));
        call.answer.send(200).unwrap();
    }
    api.pass(20).await;
    assert_eq!(api.survey(GADGETS).await, NOTHING);
}

#[tokio::test]
async fn periods_run_on_among_many_that_were_ended_early() {
    let api = start().await;
    api.make(GADGETS, "runs-on", json!({})).await;
    api.remove(&at(GADGETS, "runs-on")).await;
    for lot in ["first", "second"] {
        api.make_many(GADGETS, lot, 260, json!({"labels": {"lot": lot}}))
            .await;
        api.remove(&format!("{GADGETS}?labelSelector=lot")).await;
        api.remove(&format!(
            "{GADGETS}?labelSelector=lot%3Dfirst&gracePeriodSeconds=0"
        ))
        .await;
    }
    api.assert_goes_after("runs-on", 30).await;
    assert_eq!(api.survey(GADGETS).await, NOTHING);
}
