//! The real `crdlite` binary.

use std::ops::Deref;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Client, soon};

/// A command that runs in `dir` and sees none of the caller's settings.
pub fn crdlite(dir: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_crdlite"));
    command.args(arguments).current_dir(dir).env_clear();
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// The output of a command that must succeed.
pub async fn succeed(dir: &Path, arguments: &[&str]) -> String {
    let output = soon(crdlite(dir, arguments).output()).await.unwrap();
    assert!(output.status.success(), "{arguments:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The error text of a command that must fail.
pub async fn fail(dir: &Path, arguments: &[&str]) -> String {
    let output = soon(crdlite(dir, arguments).output()).await.unwrap();
    assert_eq!(output.status.code(), Some(1), "{arguments:?}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// A server process and the administrator's client for it. Dropping it kills the process.
pub struct Binary {
    child: Child,
    client: Client,
    /// The two lines that it printed when it was ready.
    pub greeting: String,
}

impl Binary {
    /// Serves on a free port, with `crdlite.db`, `crdlite.kubeconfig` and `crdlite.log` in `dir`.
    pub async fn serve(dir: &Path, flags: &[&str]) -> Self {
        Self::launch(crdlite(dir, &[]), dir, flags).await
    }

    /// As `serve`, through a command that takes the arguments of `crdlite`.
    pub async fn launch(mut command: Command, dir: &Path, flags: &[&str]) -> Self {
        let log = std::fs::File::create(dir.join("crdlite.log")).unwrap();
        command.arg("serve").current_dir(dir).kill_on_drop(true);
        command.args(flags).env("CRDLITE_LISTEN", "127.0.0.1:0");
        let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let (mut output, mut greeting) =
            (BufReader::new(child.stdout.take().unwrap()), String::new());
        for _ in 0..2 {
            soon(output.read_line(&mut greeting)).await.unwrap();
        }
        let read = |name| std::fs::read_to_string(dir.join(name)).unwrap();
        assert!(
            !greeting.is_empty(),
            "it did not start: {}",
            read("crdlite.log")
        );
        let client = Client::new(&read("crdlite.kubeconfig"));
        Self {
            child,
            client,
            greeting,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// For a signal that the process survives, such as `STOP`.
    pub async fn send_signal(&self, name: &str) {
        send(&self.child, name).await;
    }

    pub async fn stop(mut self, name: &str) -> ExitStatus {
        signal(&mut self.child, name).await
    }
}

/// Sends a signal, such as `TERM` or `KILL`, and waits for the exit.
pub async fn signal(child: &mut Child, name: &str) -> ExitStatus {
    send(child, name).await;
    soon(child.wait()).await.unwrap()
}

async fn send(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id().unwrap());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .await
            .unwrap()
            .success()
    );
}

impl Deref for Binary {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
