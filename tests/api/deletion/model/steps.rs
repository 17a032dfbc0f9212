//! The random requests of a history. They go by what the client last saw, which may be out of date.

use serde_json::{Value, json};

use super::rules::ensure;
use super::world::*;
use super::{Run, SPACES};
use crate::deletion::{HOLD, definitions, reference};

impl Run {
    pub async fn step(&mut self) {
        let content = self.pick(|object| !is_container(object));
        let container = self.pick(is_container);
        match (self.random.u8(..100), content, container) {
            (0..18, Some(target), _) | (18..20, _, Some(target)) => self.delete(&target).await,
            (20..31, Some(target), _) | (31..34, _, Some(target)) => {
                let owners = self.some_owners(text(&target, "namespace"));
                self.patch(&target, json!({"ownerReferences": owners}))
                    .await;
            }
            (34..37, Some(target), _) => {
                let finalizers = self.some_finalizers();
                self.patch(&target, json!({"finalizers": finalizers})).await;
            }
            (37..41, _, Some(target)) if DEFINITION.is(&target) => {
                let protection =
                    self.choose(&[None, Some("always"), Some("while-instances-exist")]);
                self.patch(&target, json!({"annotations": {PROTECT: protection}}))
                    .await;
            }
            (41..47, ..) => _ = self.finalize_one().await,
            (47..52, ..) => {
                let seconds = self.random.u16(1..40);
                self.pass(seconds).await;
            }
            (52..54, ..) => {
                self.history.push("restart".to_owned());
                self.api.restart().await;
            }
            (54..61, ..) => self.restore_containers().await,
            _ => self.create().await,
        }
        self.burst.steps += 1;
    }

    fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        self.random.choice(choices).unwrap().clone()
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    pub fn pick(&mut self, wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        let candidates: Vec<_> = self
            .world
            .values()
            .filter(|object| wanted(object))
            .collect();
        self.random.choice(candidates).cloned()
    }

    /// Mostly owners that can be found from the namespace. Now and then one is misspelt, or named twice.
    fn some_owners(&mut self, namespace: &str) -> Vec<Value> {
        let mut references = Vec::new();
        for _ in 0..self.choose(&[0, 1, 1, 1, 2, 3]) {
            let anywhere = self.one_in(12);
            let is_near = |owner: &Value| {
                !is_container(owner) && ["", namespace].contains(&text(owner, "namespace"))
            };
            let Some(owner) = self.pick(|owner| anywhere || is_near(owner)) else {
                continue;
            };
            let is_repeated = self.one_in(8);
            for _ in 0..=u8::from(is_repeated) {
                let (mut to, kind) = (reference(&owner), Kind::of(&owner).name);
                to["blockOwnerDeletion"] = (!self.one_in(4)).into();
                match self.random.u8(..if is_repeated { 8 } else { 30 }) {
                    0 => to["kind"] = "Phantom".into(),
                    1 => to["kind"] = kind.to_uppercase().into(),
                    2 => to["name"] = "another".into(),
                    3..6 => to["kind"] = kind.to_lowercase().into(),
                    _ => {}
                }
                references.push(to);
            }
        }
        references
    }

    fn some_finalizers(&mut self) -> Vec<&'static str> {
        match self.random.u8(..14) {
            0 | 1 => vec![HOLD],
            2 => vec!["orphan"],
            3 => vec![FOREGROUND],
            4 => vec![HOLD, "orphan"],
            _ => Vec::new(),
        }
    }

    /// Sends a write. Its answer joins the world, so that checks start from what it left.
    async fn write(&mut self, method: &str, path: &str, body: Value) {
        let media = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let answer = self.api.send(method, path, media, body.to_string()).await;
        let uid = text(&answer.body, "uid");
        self.history.push(format!(
            "{method} {path} {} -> {} {uid}",
            body["metadata"], answer.code
        ));
        self.check(path, ensure(answer.code < 500, "met a server error"));
        if answer.code < 300 {
            self.world.insert(path_of(&answer.body), answer.body);
        }
    }

    pub async fn patch(&mut self, object: &Value, metadata: Value) {
        self.write("PATCH", &path_of(object), json!({"metadata": metadata}))
            .await;
    }

    pub async fn create(&mut self) {
        let kind = self.choose(&[
            &WIDGET, &WIDGET, &WIDGET, &WIDGET, &GADGET, &GLOBE, &GLOBE, &POD, &CLAIM,
        ]);
        let namespace = if kind.is_namespaced {
            SPACES[usize::from(self.one_in(4))]
        } else {
            ""
        };
        let mut object = json!({"apiVersion": kind.api_version, "kind": kind.name});
        let mut name = format!("n{}", self.random.u8(..20));
        let mut finalizers = self.some_finalizers();
        let claim = self.choose(&["data", "logs"]);
        if POD.is(&object) {
            object["spec"] = json!({
                "nodeName": "node", "containers": [{"name": "main", "image": "app"}],
                "volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": claim}}],
            });
        } else if CLAIM.is(&object) {
            object["spec"] = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
            name = claim.to_owned();
            finalizers.push(CLAIM_PROTECTION);
        }
        object["metadata"] = json!({"name": name, "ownerReferences": self.some_owners(namespace), "finalizers": finalizers});
        self.write("POST", &kind.collection(namespace), object)
            .await;
    }

    pub async fn restore_containers(&mut self) {
        let spaces = SPACES.map(
            |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        );
        for object in definitions().into_iter().chain(spaces) {
            if !self.world.contains_key(&path_of(&object)) {
                self.write("POST", &Kind::of(&object).collection(""), object)
                    .await;
            }
        }
    }

    pub async fn delete(&mut self, object: &Value) {
        let path = path_of(object);
        let policy = self.choose(&["", "Background", "Foreground", "Foreground", "Orphan"]);
        let period = Some(self.choose(&[0, 5, 20, 60, -1])).filter(|_| self.one_in(4));
        let is_settled = self.burst.steps == 0;
        // A preview takes no period.
        let mut preview = None;
        if is_settled && (period.is_none() || !(GADGET.is(object) || POD.is(object))) {
            let query = format!("{}&cascade={policy}", query_for(object));
            preview = Some(self.api.get(&format!("/crdlite/v1/preview?{query}")).await);
        }
        let named = Some(policy).filter(|policy| !policy.is_empty());
        let options = json!({"propagationPolicy": named, "gracePeriodSeconds": period});
        let answer = self
            .api
            .send("DELETE", &path, "application/json", options.to_string())
            .await;
        self.history
            .push(format!("DELETE {path} {options} -> {}", answer.code));
        let expected: &[u16] = if !is_settled {
            &[200, 403, 404]
        } else if is_protected(&self.world, object) && !is_terminating(object) {
            &[403]
        } else {
            &[200]
        };
        self.check(
            &path,
            ensure(
                expected.contains(&answer.code),
                "got the wrong answer to its DELETE",
            ),
        );
        if answer.code == 200 {
            self.burst.deleted.insert(text(object, "uid").to_owned());
            self.burst.orphans |= policy == "Orphan" && !is_container(object);
            self.burst.preview = preview.map(|preview| preview.ok());
        }
    }

    pub async fn pass(&mut self, seconds: u16) {
        self.history.push(format!("{seconds} seconds pass"));
        self.api.pass(seconds.into()).await;
        self.now += i64::from(seconds);
    }

    /// Does what the finalizer's controller would. Gives whether any object was waiting for that.
    pub async fn finalize_one(&mut self) -> bool {
        let Some(object) = self.pick(|object| is_terminating(object) && has(object, HOLD)) else {
            return false;
        };
        let others: Vec<_> = finalizers(&object)
            .iter()
            .filter(|name| *name != HOLD)
            .collect();
        self.patch(&object, json!({"finalizers": others})).await;
        true
    }
}
