//! Credential plugins: the programs that a user's `exec` names, as EKS, GKE and AKS have them.

use std::io::{ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Context, Credentials, client_certificate};
use crate::cli::Failure;
use crate::meta::Lookup;

const VERSIONS: [&str; 2] = [
    "client.authentication.k8s.io/v1",
    "client.authentication.k8s.io/v1beta1",
];

impl Context {
    /// The plugin shares the terminal, so that it can ask the user to log in.
    pub(super) fn run_plugin(&self) -> Result<Credentials, Failure> {
        let exec = &self.user.fields["exec"];
        let name = exec.text("command");
        let failed = |why: &str| format!("the kubeconfig's credential plugin {name:?} {why}");
        let version = exec.text("apiVersion");
        if !VERSIONS.contains(&version) {
            return Err(failed(&format!("needs the apiVersion {}", VERSIONS[0])).into());
        }
        let mode = exec.text("interactiveMode");
        let is_interactive = mode != "Never" && std::io::stdin().is_terminal();
        if mode == "Always" && !is_interactive {
            return Err(failed("needs a terminal").into());
        }
        let mut request = json!({"apiVersion": version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
        if exec.flag("provideClusterInfo") {
            request.put("spec.cluster", self.cluster_info()?);
        }
        let mut command = Command::new(self.plugin_path(name)?);
        command.args(self.user.parse_at::<Vec<String>>("exec.args")?);
        for variable in exec.list("env") {
            command.env(variable.text("name"), variable.text("value"));
        }
        command.env("KUBERNETES_EXEC_INFO", request.to_string());
        command.stderr(Stdio::inherit());
        if is_interactive {
            command.stdin(Stdio::inherit());
        }
        let output = command.output().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => {
                failed(format!("is not installed\n{}", exec.text("installHint")).trim())
            }
            _ => failed(&format!("cannot be run: {cause}")),
        })?;
        if !output.status.success() {
            return Err(failed(&format!("failed with {}", output.status)).into());
        }
        // No error quotes the output, which is secret.
        let answer = crate::codec::yaml(&output.stdout).ok();
        let answer = answer.filter(|answer| answer.value["apiVersion"] == version);
        let credentials = answer.and_then(|answer| credentials_in(&answer.value["status"]));
        Ok(credentials.ok_or_else(|| failed(&format!("gave no ExecCredential of {version}")))?)
    }

    /// A bare name is looked for on the `PATH`, and a relative path beside the kubeconfig.
    fn plugin_path(&self, name: &str) -> std::io::Result<PathBuf> {
        if !name.contains(std::path::is_separator) {
            return Ok(name.into());
        }
        std::path::absolute(self.user.file.parent().unwrap_or(Path::new("")).join(name))
    }

    fn cluster_info(&self) -> Result<Value, Failure> {
        let fields = &self.cluster.fields;
        let mut info = json!({"server": self.server()});
        for field in ["tls-server-name", "insecure-skip-tls-verify", "proxy-url"] {
            if fields.has(field) {
                info[field] = fields[field].clone();
            }
        }
        if let Some(authority) = self.cluster.data("certificate-authority")? {
            info["certificate-authority-data"] = BASE64_STANDARD.encode(authority).into();
        }
        let mut extensions = fields.list("extensions").iter();
        if let Some(own) =
            extensions.find(|each| each["name"] == "client.authentication.k8s.io/exec")
        {
            info["config"] = own["extension"].clone();
        }
        Ok(info)
    }
}

fn credentials_in(status: &Value) -> Option<Credentials> {
    let token = Some(status.text("token")).filter(|token| !token.is_empty());
    let chain = status.text("clientCertificateData");
    let mut certificate = None;
    if !chain.is_empty() || token.is_none() {
        let key = status.text("clientKeyData");
        certificate = Some(client_certificate(chain.as_bytes(), key.as_bytes())?);
    }
    Some(Credentials {
        token: token.map(str::to_owned),
        certificate,
        until: status.time("expirationTimestamp"),
    })
}
