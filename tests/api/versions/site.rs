//! The real binary with a CRD, and the commands that talk to it.

use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{install, widget, widgets};
use crate::support::{Binary, crdlite, soon};

pub struct Site {
    pub dir: TempDir,
    pub api: Binary,
}

pub struct Output {
    pub succeeded: bool,
    pub text: String,
    pub errors: String,
}

impl Output {
    #[track_caller]
    pub fn json(&self, succeeded: bool) -> Value {
        assert_eq!(self.succeeded, succeeded, "{}{}", self.text, self.errors);
        serde_json::from_str(&self.text).expect(&self.errors)
    }
}

impl Site {
    pub async fn start(crd: &Value) -> Self {
        let dir = TempDir::new().unwrap();
        let api = Binary::serve(dir.path(), &[]).await;
        install(&api, crd).await;
        Self { dir, api }
    }

    pub fn write(&self, name: &str, content: Value) {
        std::fs::write(self.dir.path().join(name), content.to_string()).unwrap();
    }

    /// Starts `crdlite migrate` at once, and gives its end.
    pub fn migrate(&self, arguments: &str) -> impl Future<Output = Output> + use<> {
        let words = ["migrate"].into_iter().chain(arguments.split(' '));
        self.run(&words.collect::<Vec<_>>())
    }

    pub fn run(&self, arguments: &[&str]) -> impl Future<Output = Output> + use<> {
        let mut command = crdlite(self.dir.path(), arguments);
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().unwrap();
        async move {
            let output = soon(child.wait_with_output()).await.unwrap();
            let [text, errors] =
                [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
            Output {
                succeeded: output.status.success(),
                text,
                errors,
            }
        }
    }

    pub async fn create(&self, name: &str, spec: Value) {
        let path = format!("{}/{name}?fieldManager=author", widgets("v1"));
        self.api.apply(&path, widget("v1", name, spec)).await.ok();
    }

    pub async fn get(&self, name: &str) -> Value {
        self.api
            .get(&format!("{}/{name}", widgets("v2")))
            .await
            .ok()
    }

    /// The number of objects in each version, and `storedVersions`.
    pub async fn stored(&self) -> Value {
        let status = self.migrate("status -o json").await.json(true)["items"][0].take();
        let versions = status["versions"].as_array().unwrap().iter();
        let counts: Value = versions
            .map(|version| {
                (
                    version["name"].as_str().unwrap(),
                    version["objects"].clone(),
                )
            })
            .collect();
        json!([counts, status["storedVersions"]])
    }
}
