//! An operator that is a program.
//!
//! Invariant: it does not outlive this process, even if that is killed. It runs in a process group whose leader
//! waits on a pipe from here, and kills the group when the pipe closes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use crate::Error;
use crate::testing::Kubeconfig;
use crate::testing::explore::{Operator, Running};

/// Each of these can send a client to another server, or as another user, whatever KUBECONFIG says.
const OVERRIDING_PREFIXES: [&str; 5] = [
    "KUBERNETES_SERVICE_",
    "KUBERNETES_PORT",
    "KUBERNETES_MASTER",
    "HELM_KUBE",
    "KUBE_RS_DEBUG_",
];
const SHOWN_BYTES: u64 = 4096;
const SHOWN_LINES: usize = 12;
/// How many processes of an operator are looked at.
const MAX_PROCESSES: usize = 64;

/// The program and its arguments.
pub(super) struct Program(pub Vec<OsString>);

impl Operator for Program {
    fn start(&self, kubeconfig: &Kubeconfig) -> Result<Box<dyn Running>, Error> {
        let Some((program, arguments)) = self.0.split_first() else {
            return Err(Error::Settings(
                "the operator's command is empty".to_owned(),
            ));
        };
        let mut command = Command::new(program);
        command.args(arguments).env("KUBECONFIG", kubeconfig.path());
        for (name, _) in std::env::vars_os() {
            if OVERRIDING_PREFIXES
                .iter()
                .any(|prefix| name.to_string_lossy().starts_with(prefix))
            {
                command.env_remove(name);
            }
        }
        match Process::spawn(command) {
            Ok(process) => Ok(Box::new(process)),
            Err(cause) => Err(Error::Settings(format!(
                "cannot start {}: {cause}",
                program.display()
            ))),
        }
    }
}

struct Process {
    child: Child,
    group: Group,
    output: NamedTempFile,
}

impl Process {
    fn spawn(mut command: Command) -> io::Result<Self> {
        let output = NamedTempFile::with_prefix("crdlite-operator-")?;
        let log = File::options().append(true).open(output.path())?;
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let group = Group::for_command(&mut command)?;
        let child = command.spawn()?;
        Ok(Self {
            child,
            group,
            output,
        })
    }

    fn last_bytes(&self) -> io::Result<Vec<u8>> {
        let mut file = self.output.reopen()?;
        let start = file.metadata()?.len().saturating_sub(SHOWN_BYTES);
        file.seek(SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        file.take(SHOWN_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl Running for Process {
    fn ending(&mut self) -> Option<String> {
        self.child.try_wait().ok()?.map(|status| status.to_string())
    }

    /// Linux tells this of each thread. Elsewhere it is never known.
    fn is_computing(&self) -> bool {
        let mut pending = vec![self.child.id().to_string()];
        for _ in 0..MAX_PROCESSES {
            let Some(process) = pending.pop() else {
                break;
            };
            let threads = std::fs::read_dir(format!("/proc/{process}/task"));
            for thread in threads.into_iter().flatten().flatten() {
                let read =
                    |name| std::fs::read_to_string(thread.path().join(name)).unwrap_or_default();
                // The state follows the name, which is in brackets. `D` is a wait for the disk.
                if read("stat")
                    .rsplit_once(") ")
                    .is_some_and(|(_, rest)| rest.starts_with(['R', 'D']))
                {
                    return true;
                }
                pending.extend(read("children").split_whitespace().map(str::to_owned));
            }
        }
        false
    }

    fn output(&self) -> Vec<String> {
        let bytes = self.last_bytes().unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines = Vec::from_iter(text.lines().map(str::to_owned));
        lines[lines.len().saturating_sub(SHOWN_LINES)..].to_vec()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.group.kill();
        // Either fails only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The leader of the group, where there are groups.
struct Group(Option<Child>);

impl Group {
    #[cfg(unix)]
    fn for_command(command: &mut Command) -> io::Result<Self> {
        use std::os::unix::process::CommandExt;

        let leader = Command::new("/bin/sh")
            .args(["-c", "read -r line; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        command.process_group(leader.id().cast_signed());
        Ok(Self(Some(leader)))
    }

    #[cfg(not(unix))]
    fn for_command(_: &mut Command) -> io::Result<Self> {
        Ok(Self(None))
    }

    fn kill(&mut self) {
        if let Some(mut leader) = self.0.take() {
            // The leader has not been waited for, so its id is still that of this group.
            #[cfg(unix)]
            let _ = rustix::process::kill_process_group(
                rustix::process::Pid::from_child(&leader),
                rustix::process::Signal::KILL,
            );
            let _ = leader.wait();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}
