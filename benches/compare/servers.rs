//! Starting and stopping the two sides, and reading their memory.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process, setrlimit};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::Result;
use crate::client::{Access, JSON};
use crate::load::Timings;

const PATIENCE: Duration = Duration::from_secs(120);

pub enum Side {
    /// The binary.
    Crdlite(PathBuf),
    /// The folder of the programs.
    Kubernetes(PathBuf),
}

/// A running server. Dropping it kills its processes and removes its files.
pub struct Server {
    processes: Vec<Child>,
    pub access: Access,
    /// From the launch to the first 200 of `/readyz`.
    pub ready_after: Duration,
    pub folder: TempDir,
}

impl Side {
    /// A whole, durable control plane on an empty database.
    pub async fn start(&self) -> Result<Server> {
        match self {
            Self::Crdlite(binary) => crdlite(binary, "crdlite.db", folder()?).await,
            Self::Kubernetes(programs) => {
                let mut server = kubernetes(programs, "").await?;
                let flags = "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false \
                    --controllers garbage-collector-controller,namespace-controller \
                    --kube-api-qps 5000 --kube-api-burst 5000";
                let controllers = spawn(
                    &programs.join("kube-controller-manager"),
                    flags,
                    server.folder.path(),
                );
                server.processes.push(controllers?);
                Ok(server)
            }
        }
    }
}

/// In the build's folder, because the system's may be in memory, where a sync costs nothing.
pub fn folder() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

pub async fn crdlite(binary: &Path, database: &str, folder: TempDir) -> Result<Server> {
    crdlite_with(binary, database, folder, "").await
}

pub async fn crdlite_with(
    binary: &Path,
    database: &str,
    folder: TempDir,
    flags: &str,
) -> Result<Server> {
    let mut command = command(
        binary,
        "serve --listen 127.0.0.1:0 --write-kubeconfig kubeconfig",
        folder.path(),
    )?;
    let launched = Instant::now();
    let mut child = command
        .args(["--database", database])
        .args(flags.split_whitespace())
        .stdout(Stdio::piped())
        .spawn()?;
    BufReader::new(child.stdout.as_mut().ok_or("no output")?)
        .read_line(&mut String::new())
        .await?;
    let access =
        Access::from_kubeconfig(&std::fs::read_to_string(folder.path().join("kubeconfig"))?)?;
    access.connect().await?.get("/readyz").await?;
    Ok(Server {
        processes: vec![child],
        access,
        ready_after: launched.elapsed(),
        folder,
    })
}

/// etcd and kube-apiserver, without controllers.
pub async fn kubernetes(programs: &Path, etcd_flags: &str) -> Result<Server> {
    let folder = folder()?;
    let sockets = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0")?.local_addr());
    let [api, etcd, peer] = sockets;
    let (api, etcd, peer) = (api?, etcd?, peer?);
    let access = write_credentials(folder.path(), &format!("https://{api}"))?;

    let launched = Instant::now();
    let flags = format!(
        "--data-dir etcd --listen-client-urls http://{etcd} --advertise-client-urls http://{etcd} \
         --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer} \
         --initial-cluster default=http://{peer} {etcd_flags}"
    );
    let mut processes = vec![spawn(&programs.join("etcd"), &flags, folder.path())?];
    poll(async || Ok(TcpStream::connect(etcd).await.is_ok())).await?;
    let flags = format!(
        "--etcd-servers http://{etcd} --bind-address 127.0.0.1 --secure-port {} --advertise-address 127.0.0.1 \
         --endpoint-reconciler-type none --tls-cert-file tls.crt --tls-private-key-file tls.key \
         --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
         --service-account-issuer https://{api} --service-account-key-file tls.crt \
         --service-account-signing-key-file tls.key --disable-admission-plugins ServiceAccount",
        api.port()
    );
    processes.push(spawn(
        &programs.join("kube-apiserver"),
        &flags,
        folder.path(),
    )?);
    let readiness = async || {
        access
            .connect()
            .await?
            .try_send("GET", "/readyz", JSON, b"")
            .await
    };
    poll(async || Ok(readiness().await.is_ok_and(|code| code == 200))).await?;
    Ok(Server {
        processes,
        access,
        ready_after: launched.elapsed(),
        folder,
    })
}

fn write_credentials(folder: &Path, url: &str) -> Result<Access> {
    let generated = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let (certificate, token) = (generated.cert.pem(), uuid::Uuid::new_v4().to_string());
    let cluster =
        json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(&certificate)});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "bench",
        "clusters": [{"name": "bench", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "admin"}}],
    });
    std::fs::write(folder.join("tls.crt"), certificate)?;
    std::fs::write(
        folder.join("tls.key"),
        generated.signing_key.serialize_pem(),
    )?;
    std::fs::write(
        folder.join("tokens.csv"),
        format!("{token},admin,admin,system:masters\n"),
    )?;
    std::fs::write(folder.join("kubeconfig"), kubeconfig.to_string())?;
    Access::from_kubeconfig(&kubeconfig.to_string())
}

fn command(program: &Path, flags: &str, folder: &Path) -> Result<Command> {
    let log = File::options()
        .create(true)
        .append(true)
        .open(folder.join("log"))?;
    let mut command = Command::new(std::path::absolute(program)?);
    command
        .args(flags.split_whitespace())
        .current_dir(folder)
        .env_clear();
    command
        .stdout(log.try_clone()?)
        .stderr(log)
        .kill_on_drop(true);
    Ok(command)
}

fn spawn(program: &Path, flags: &str, folder: &Path) -> Result<Child> {
    Ok(command(program, flags, folder)?.spawn()?)
}

/// Asks every 2 ms until the answer is yes.
pub async fn poll(mut is_done: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_done().await? {
        if started.elapsed() > PATIENCE {
            return Err(format!("nothing happened for {PATIENCE:?}").into());
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

impl Server {
    /// The resident memory of all its processes, in MiB.
    pub fn memory(&self) -> Result<f64> {
        self.sum_of("VmRSS:")
    }

    pub fn peak_memory(&self) -> Result<f64> {
        self.sum_of("VmHWM:")
    }

    /// What it has read that the system did not have in memory, in MiB.
    pub fn read_from_disk(&self) -> Result<f64> {
        let ids = self.processes.iter().filter_map(Child::id);
        let bytes = ids.map(|id| figure_of(id, "io", "read_bytes:"));
        Ok(bytes.sum::<Result<f64>>()? / f64::from(1 << 20))
    }

    /// The CPU time that all its processes take for one step: the median of three rounds of a second or more.
    pub async fn cpu_for_each(
        &self,
        mut step: impl AsyncFnMut() -> Result<()>,
    ) -> Result<Duration> {
        // Not measured: it waits for whatever came before, such as the closing of connections.
        step().await?;
        tokio::time::sleep(Duration::from_millis(300)).await;
        let rounds = Timings::of(3, async |_| {
            let started = Instant::now();
            let before = self.cpu()?;
            let mut steps = 0;
            while started.elapsed() < Duration::from_secs(1) {
                step().await?;
                steps += 1;
            }
            Ok((self.cpu()? - before) / steps)
        });
        Ok(rounds.await?.median())
    }

    fn cpu(&self) -> Result<Duration> {
        self.processes
            .iter()
            .filter_map(Child::id)
            .map(cpu_of)
            .sum()
    }

    fn sum_of(&self, field: &str) -> Result<f64> {
        let ids = self.processes.iter().filter_map(Child::id);
        ids.map(|id| memory_of(id, field)).sum()
    }

    /// Sends each process a signal, the last one started first, and waits for it. Gives the files.
    pub async fn stop(mut self, signal: Signal) -> Result<TempDir> {
        while let Some(mut process) = self.processes.pop() {
            let id = process.id().and_then(|id| Pid::from_raw(id.cast_signed()));
            kill_process(id.ok_or("the server had exited")?, signal)?;
            process.wait().await?;
        }
        Ok(self.folder)
    }
}

/// A field of a process's status, in MiB.
pub fn memory_of(process: u32, field: &str) -> Result<f64> {
    Ok(figure_of(process, "status", field)? / 1024.0)
}

/// In user and in kernel mode. Linux gives both in hundredths of a second.
fn cpu_of(process: u32) -> Result<Duration> {
    let text = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, after_name) = text.rsplit_once(')').ok_or("the server has exited")?;
    let ticks = after_name.split_whitespace().skip(11).take(2);
    let ticks: u64 = ticks
        .map(str::parse::<u64>)
        .sum::<std::result::Result<_, _>>()?;
    Ok(Duration::from_millis(10 * ticks))
}

fn figure_of(process: u32, file: &str, field: &str) -> Result<f64> {
    let text = std::fs::read_to_string(format!("/proc/{process}/{file}"))?;
    let line = text.lines().find_map(|line| line.strip_prefix(field));
    let figure = line.ok_or("the server has exited")?;
    Ok(figure.trim_end_matches("kB").trim().parse()?)
}

pub fn raise_open_file_limit() -> Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}
