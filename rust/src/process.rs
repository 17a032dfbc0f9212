//! The server's process, and the lines of JSON that go to it and come back.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Error;

const STOP_LIMIT: Duration = Duration::from_secs(10);

/// Who waits for which answer. None once the server has ended.
type Waiting = Mutex<Option<HashMap<u64, oneshot::Sender<Answer>>>>;

#[derive(Deserialize)]
struct Answer {
    id: Option<u64>,
    #[serde(default)]
    result: Value,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    code: u16,
    message: String,
}

/// The server ends when its input does, so also if the test is killed.
pub(crate) struct Process {
    child: Child,
    input: Mutex<Option<ChildStdin>>,
    waiting: Arc<Waiting>,
    next_id: AtomicU64,
    log: PathBuf,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Process {
    pub(crate) fn start(flags: &[OsString], log: &Path) -> Result<Self, Error> {
        let program = std::env::var_os("CRDLITE_BINARY").unwrap_or_else(|| "crdlite".into());
        let mut command = Command::new(&program);
        // Settings meant for a developer's own server must not point a test at its data.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("CRDLITE_") && !text.starts_with("CRDLITE_LOG_") {
                command.env_remove(&name);
            }
        }
        // As variables, so that the caller's flags override them.
        command.envs([
            ("CRDLITE_DATABASE", ":memory:"),
            ("CRDLITE_LISTEN", "127.0.0.1:0"),
        ]);
        command.args(["serve", "--controls-on-stdio"]).args(flags);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(File::create(log).map_err(Error::system)?);
        let mut child = command.spawn().map_err(|cause| {
            let program = program.to_string_lossy();
            Error::System(format!(
                "cannot run {program}: {cause}; install it, or set CRDLITE_BINARY to its path"
            ))
        })?;
        let output = child.stdout.take();
        let process = Self {
            input: Mutex::new(child.stdin.take()),
            child,
            waiting: Arc::new(Mutex::new(Some(HashMap::new()))),
            next_id: AtomicU64::new(0),
            log: log.to_owned(),
        };
        let waiting = process.waiting.clone();
        let reader = std::thread::Builder::new().name("crdlite".to_owned());
        reader
            .spawn(move || hand_out(output, &waiting))
            .map_err(Error::system)?;
        Ok(process)
    }

    pub(crate) async fn call(
        &self,
        method: &str,
        control: &str,
        body: Value,
    ) -> Result<Value, Error> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        match &mut *lock(&self.waiting) {
            Some(waiting) => drop(waiting.insert(id, sender)),
            None => drop(sender),
        }
        let line = json!({"id": id, "method": method, "control": control, "body": body})
            .to_string()
            + "\n";
        if let Some(input) = &mut *lock(&self.input) {
            // If this fails the server has ended, and the reader says so.
            let _ = input.write_all(line.as_bytes());
        }
        let Ok(answer) = answer.await else {
            return Err(Error::System(format!(
                "the server has ended: {}",
                self.log().trim()
            )));
        };
        match answer.error {
            None => Ok(answer.result),
            Some(Refusal { code: 400, message }) => Err(Error::Settings(message)),
            Some(Refusal { code: 409, message }) => Err(Error::Assertion(message)),
            Some(Refusal { code: 504, message }) => Err(Error::Timeout(message)),
            Some(Refusal { message, .. }) => Err(Error::System(message)),
        }
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

/// The lines that are no JSON are the server's greeting.
fn hand_out(output: Option<ChildStdout>, waiting: &Waiting) {
    let lines = output
        .into_iter()
        .flat_map(|output| BufReader::new(output).lines());
    for line in lines
        .map_while(Result::ok)
        .filter(|line| line.starts_with('{'))
    {
        // An answer that names no call would leave one waiting for ever.
        let Ok(answer @ Answer { id: Some(id), .. }) = serde_json::from_str(&line) else {
            break;
        };
        if let Some(sender) = lock(waiting)
            .as_mut()
            .and_then(|waiting| waiting.remove(&id))
        {
            drop(sender.send(answer));
        }
    }
    *lock(waiting) = None;
}

impl Drop for Process {
    fn drop(&mut self) {
        *lock(&self.input) = None;
        let asked = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && asked.elapsed() < STOP_LIMIT {
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
