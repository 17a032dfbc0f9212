//! An exploration of an operator in the test's process. tests/clients/test_explore.py has the command.

use std::time::Duration;

use crdlite::testing::TestServer;
use crdlite::testing::explore::{Exploration, Plan, Report};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;

use super::assert_has;
use super::queues::{self, Bug};

fn exploration() -> Exploration {
    Exploration::new(TestServer::builder().apply("examples/explore/crd.yaml"))
        .scenario("examples/explore/scenario.yaml")
}

async fn explore(exploration: Exploration, bug: Bug) -> Report {
    let run = exploration
        .run(move |kubeconfig| async move { queues::run(kubeconfig.client().unwrap(), bug).await });
    run.await.unwrap()
}

#[tokio::test]
async fn a_correct_operator_survives_each_crash() {
    let report = explore(exploration().plans([Plan::Crash]), Bug::None).await;
    assert!(report.findings.is_empty(), "{report}");
    assert_eq!(
        (report.writes, report.runs, report.not_reached.len()),
        (8, 16, 0)
    );
}

#[tokio::test]
async fn a_finding_shows_the_fault_within_the_writes() {
    let replay = exploration().replay("crash-after:1:create:configmaps:1");
    let report = explore(replay.patience(Duration::from_secs(2)), Bug::TrustsStatus).await;
    let parts = [
        "duplicate: configmaps/mail-worker-* in default\n    2 here, and 1 after a clean run",
        "-- step 1, apply small.yaml",
        "the operator created configmaps/mail-worker-",
        "-- the operator is killed just after its create of configmaps",
        "1 finding in 1 run over 8 writes.",
    ];
    assert_has(report, &parts);
}

#[tokio::test]
async fn names_and_values_that_the_operator_draws_are_learned() {
    let operator = |kubeconfig: crdlite::testing::Kubeconfig| async move {
        let maps = Api::<ConfigMap>::default_namespaced(kubeconfig.client().unwrap());
        let _watch = maps.watch(&Default::default(), "0").await.unwrap();
        if maps
            .list(&Default::default())
            .await
            .unwrap()
            .items
            .is_empty()
        {
            let name = format!("token-{:x}", fastrand::u64(..));
            let map = json!({"metadata": {"name": name}, "data": {"secret": fastrand::u64(..).to_string()}});
            let map = serde_json::from_value(map).unwrap();
            maps.create(&Default::default(), &map).await.unwrap();
        }
        std::future::pending().await
    };
    let exploration = Exploration::new(TestServer::builder()).advance(Duration::from_secs(1));
    let report = exploration.run(operator).await.unwrap();
    assert!(report.findings.is_empty(), "{report}");
    assert_eq!((report.runs, report.not_reached.len()), (5, 0));
}

#[tokio::test]
async fn a_slow_retry_of_the_last_write_is_waited_for() {
    let operator = |kubeconfig: crdlite::testing::Kubeconfig| async move {
        let maps = Api::<ConfigMap>::default_namespaced(kubeconfig.client().unwrap());
        let _watch = maps.watch(&Default::default(), "0").await.unwrap();
        let map = serde_json::from_value(json!({"metadata": {"generateName": "once-"}})).unwrap();
        while maps.create(&Default::default(), &map).await.is_err() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        std::future::pending().await
    };
    let exploration = Exploration::new(TestServer::builder())
        .plans([Plan::LostReply])
        .quiet(Duration::from_secs(1))
        .patience(Duration::from_secs(2));
    let report = exploration.run(operator).await.unwrap();
    assert_has(report, &["duplicate: configmaps/once-* in default"]);
}
