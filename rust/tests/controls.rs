//! Each kind of control, on the program that `CRDLITE_BINARY` names.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crdlite_testing::{Error, Fault, TestServer, TestServerBuilder};
use serde_json::{Value, json};

const LONG: Duration = Duration::from_secs(60);
const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";

fn with_widgets() -> TestServerBuilder {
    TestServer::builder().apply("examples/widgets")
}

fn ready_widget() -> Value {
    json!({
        "apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "new"},
        "spec": {"size": 1}, "status": {"ready": true},
    })
}

/// The status line of the answer to a GET, on a server without TLS.
fn get(server: &TestServer, path: &str) -> String {
    let address = server.url().trim_start_matches("http://");
    let mut stream = TcpStream::connect(address).unwrap();
    write!(
        stream,
        "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n"
    )
    .unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer.lines().next().unwrap_or_default().to_owned()
}

#[test]
fn a_wait_does_not_hold_other_controls_up() -> Result<(), Error> {
    let server = with_widgets().start().wait()?;
    let found = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            server
                .wait_for("widgets/new", "", "self.status.ready", LONG)
                .wait()
        });
        server.restart().wait()?;
        server.seed_object(&ready_widget()).wait()?;
        waiting.join().unwrap()
    })?;
    assert_eq!(found["spec"]["colour"], "blue");
    Ok(())
}

#[test]
fn faults_act_and_the_log_and_the_report_show_the_requests() -> Result<(), Error> {
    let server = with_widgets().flag("--plain-http").start().wait()?;
    server.inject(Fault::fail(429).verb("list").resource("widgets").skip(1))?;
    for code in ["200", "429", "200"] {
        assert!(get(&server, WIDGETS).contains(code));
    }
    server.wait_idle("admin", Duration::ZERO, LONG).wait()?;
    assert_eq!(server.requests()?[1].code, Some(429));
    let role = server.rbac_report("admin").wait()?.cluster_role;
    assert_eq!(role["rules"][0]["verbs"], json!(["list"]));
    server.clear_requests()?;
    assert_eq!(server.requests()?, []);
    Ok(())
}

#[test]
fn a_snapshot_starts_another_server_and_no_file_is_left() -> Result<(), Error> {
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "operator"}});
    let template = with_widgets().object(&[account]).start().wait()?;
    let server = TestServer::builder()
        .snapshot(&template.snapshot().wait()?)
        .start()
        .wait()?;
    let files = [
        server.kubeconfig_path().to_owned(),
        server.kubeconfig_for("operator").wait()?.path().to_owned(),
        server
            .validating_webhook("widgets", "https://localhost:9443/")
            .wait()?
            .key,
    ];
    assert!(files.iter().all(|file| file.exists()));
    drop(server);
    assert!(!files.iter().any(|file| file.exists()));
    Ok(())
}

#[test]
fn errors_have_their_kinds() -> Result<(), Error> {
    let server = with_widgets().start().wait()?;
    let waited = server
        .wait_deleted("widgets/gear", "default", Duration::ZERO)
        .wait();
    assert!(matches!(waited, Err(Error::Timeout(_))), "{waited:?}");
    let held = server.hold_workload("jobs/backup", "default").wait();
    assert!(matches!(held, Err(Error::Settings(_))), "{held:?}");
    let refused = TestServer::builder().flag("--no-such-flag").start().wait();
    assert!(refused.unwrap_err().to_string().contains("--no-such-flag"));
    Ok(())
}

#[test]
#[should_panic(expected = "no type \"sprockets\" was ever served")]
fn a_fault_on_a_type_that_never_came_fails_the_test() {
    let settings = TestServer::builder().apply("examples/widgets");
    let server = settings.start().wait().unwrap();
    server
        .inject(Fault::fail(500).resource("sprockets"))
        .unwrap();
}
