//! Random histories of creates, edits, deletes, clock steps and restarts, checked against what must always hold.
//!
//! `CRDLITE_MODEL_SEEDS=100..200` runs other seeds than the usual few.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

const STEPS: usize = 120;
const SPACES: [&str; 2] = ["north", "south"];
const PLURALS: [&str; 3] = ["widgets", "gadgets", "globes"];

/// Every object by its path, at a moment when nothing is left to do.
type World = BTreeMap<String, Value>;

fn path_of(resource: &str, namespace: &str, name: &str) -> String {
    match (resource.split('.').next().unwrap(), namespace) {
        ("customresourcedefinitions", _) => at(CRDS, name),
        ("namespaces", _) => at(NAMESPACES, name),
        (plural, "") => format!("/apis/example.com/v1/{plural}/{name}"),
        (plural, namespace) => {
            format!("/apis/example.com/v1/namespaces/{namespace}/{plural}/{name}")
        }
    }
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

fn plural(of: &Value) -> String {
    format!("{}s", of["kind"].as_str().unwrap().to_lowercase())
}

fn is_instance(object: &Value) -> bool {
    object["apiVersion"] == "example.com/v1"
}

fn owners(object: &Value) -> &[Value] {
    list_of(&object["metadata"]["ownerReferences"])
}

fn has(object: &Value, finalizer: &str) -> bool {
    list_of(&object["metadata"]["finalizers"]).contains(&finalizer.into())
}

fn containers(object: &Value) -> Vec<String> {
    let mut paths = vec![format!("{CRDS}/{}.example.com", plural(object))];
    paths.extend(
        Some(text(object, "namespace"))
            .filter(|name| !name.is_empty())
            .map(|name| at(NAMESPACES, name)),
    );
    paths.retain(|_| is_instance(object));
    paths
}

/// The owner that a reference names. `Err` if it can never be shown to be gone.
fn owner<'a>(world: &'a World, dependent: &Value, to: &Value) -> Result<Option<&'a Value>, ()> {
    let namespace = match (to["kind"] == "Globe", text(dependent, "namespace")) {
        (true, _) => "",
        (false, "") => return Err(()),
        (false, namespace) => namespace,
    };
    let found = world.get(&path_of(
        &plural(to),
        namespace,
        to["name"].as_str().unwrap(),
    ));
    Ok(found.filter(|found| found["metadata"]["uid"] == to["uid"]))
}

fn waits_in_foreground(object: &Value) -> bool {
    deadline(object).is_some() && has(object, "foregroundDeletion")
}

struct Run {
    api: Api,
    random: Rng,
    world: World,
    /// In Unix seconds.
    now: i64,
    history: Vec<String>,
    previews: usize,
}

/// What a step did by itself.
#[derive(Default)]
struct Step {
    deleted: Option<String>,
    orphans: bool,
    preview: Option<Value>,
}

impl Run {
    async fn observe(&self) -> World {
        self.api.server.settle().await.unwrap();
        let mut world = World::new();
        let instances = PLURALS.map(|plural| format!("/apis/example.com/v1/{plural}"));
        for collection in instances
            .iter()
            .map(String::as_str)
            .chain([CRDS, NAMESPACES])
        {
            let (list, resource) = (
                self.api.get(collection).await,
                collection.rsplit('/').next().unwrap(),
            );
            if list.code == 404 {
                self.check(
                    self.api
                        .stored(&format!("{resource}.example.com"))
                        .await
                        .is_none(),
                    "outlives its type",
                    resource,
                );
            }
            for object in list_of(&list.body["items"]) {
                let mut object = object.clone();
                object["kind"] = list.body["kind"]
                    .as_str()
                    .unwrap()
                    .strip_suffix("List")
                    .into();
                if resource != "namespaces" || SPACES.contains(&text(&object, "name")) {
                    world.insert(
                        path_of(resource, text(&object, "namespace"), text(&object, "name")),
                        object,
                    );
                }
            }
        }
        world
    }

    #[track_caller]
    fn check(&self, holds: bool, otherwise: &str, path: &str) {
        assert!(
            holds,
            "{path} {otherwise}, after:\n{}",
            self.history.join("\n")
        );
    }

    fn pick(&mut self, wanted: impl Fn(&Value) -> bool) -> Option<(String, Value)> {
        let candidates: Vec<_> = self
            .world
            .iter()
            .filter(|(_, object)| wanted(object))
            .collect();
        self.random
            .choice(candidates)
            .map(|(path, object)| (path.clone(), object.clone()))
    }

    /// Mostly owners that can be found from the namespace.
    fn some_owners(&mut self, namespace: &str) -> Vec<Value> {
        let mut references = BTreeMap::new();
        for _ in 0..[0, 1, 1, 1, 2, 3][self.random.usize(..6)] {
            let anywhere = self.random.u8(..12) == 0;
            if let Some((path, owner)) = self.pick(|owner| {
                is_instance(owner)
                    && (anywhere || ["", namespace].contains(&text(owner, "namespace")))
            }) {
                let mut to = reference(&owner);
                to["blockOwnerDeletion"] = (self.random.u8(..4) > 0).into();
                references.insert(path, to);
            }
        }
        references.into_values().collect()
    }

    fn some_finalizers(&mut self) -> Value {
        let choices = [
            json!([HOLD]),
            json!([HOLD]),
            json!(["orphan"]),
            json!(["foregroundDeletion"]),
            json!([HOLD, "orphan"]),
        ];
        choices
            .get(self.random.usize(..14))
            .cloned()
            .unwrap_or_default()
    }

    /// Sends a write. Its answer joins the world, so that checks start from what it left.
    async fn write(&mut self, method: &str, path: &str, target: &str, body: Value) {
        let media = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let answer = self.api.send(method, path, media, body.to_string()).await;
        self.history.push(format!(
            "{method} {target} {} -> {}",
            body["metadata"], answer.code
        ));
        self.check(answer.code < 500, "met a server error", target);
        if answer.code < 300 {
            self.world.insert(target.to_owned(), answer.body);
        }
    }

    async fn create(&mut self) {
        let plural = ["widgets", "widgets", "widgets", "gadgets", "globes"][self.random.usize(..5)];
        let namespace = if plural == "globes" {
            ""
        } else {
            SPACES[usize::from(self.random.u8(..4) == 0)]
        };
        let name = format!("n{}", self.random.u8(..20));
        let path = path_of(plural, namespace, &name);
        let collection = path.rsplit_once('/').unwrap().0;
        let metadata = json!({"ownerReferences": self.some_owners(namespace), "finalizers": self.some_finalizers()});
        self.write(
            "POST",
            collection,
            &path,
            instance(collection, &name, metadata),
        )
        .await;
    }

    async fn restore_containers(&mut self) {
        let spaces = SPACES.map(|name| (NAMESPACES, instance(NAMESPACES, name, json!({}))));
        for (collection, object) in definitions()
            .map(|definition| (CRDS, definition))
            .into_iter()
            .chain(spaces)
        {
            let path = at(collection, text(&object, "name"));
            if !self.world.contains_key(&path) {
                self.write("POST", collection, &path, object).await;
            }
        }
    }

    async fn delete(&mut self, (path, object): (String, Value)) -> Step {
        let policy = self
            .random
            .choice([
                None,
                Some("Background"),
                Some("Foreground"),
                Some("Foreground"),
                Some("Orphan"),
            ])
            .unwrap();
        let period = self
            .random
            .choice([0, 5, 20, 60, -1])
            .filter(|_| self.random.u8(..4) == 0);
        let about = format!(
            "resource={}&namespace={}&name={}",
            plural(&object),
            text(&object, "namespace"),
            text(&object, "name")
        );
        let preview = self
            .api
            .get(&format!(
                "/crdlite/v1/preview?{about}&cascade={}",
                policy.unwrap_or_default()
            ))
            .await
            .ok();
        let options = json!({"propagationPolicy": policy, "gracePeriodSeconds": period});
        self.history.push(format!("DELETE {path} {options}"));
        self.api
            .send("DELETE", &path, "application/json", options.to_string())
            .await
            .ok();
        Step {
            deleted: Some(path),
            orphans: policy == Some("Orphan") && is_instance(&object),
            preview: Some(preview).filter(|_| period.is_none() || object["kind"] != "Gadget"),
        }
    }

    async fn pass(&mut self, seconds: u16) {
        self.history.push(format!("{seconds} seconds pass"));
        self.api.pass(seconds.into()).await;
        self.now += i64::from(seconds);
    }

    async fn act(&mut self) -> Step {
        let (instance, container) = (
            self.pick(is_instance),
            self.pick(|object| !is_instance(object)),
        );
        match (self.random.u8(..100), instance, container) {
            (0..18, Some(target), _) | (18, _, Some(target)) => return self.delete(target).await,
            (19..33, Some((path, object)), _) => {
                let owners = self.some_owners(text(&object, "namespace"));
                self.write(
                    "PATCH",
                    &path,
                    &path,
                    json!({"metadata": {"ownerReferences": owners}}),
                )
                .await;
            }
            (33..36, Some((path, _)), _) => {
                let finalizers = self.some_finalizers();
                self.write(
                    "PATCH",
                    &path,
                    &path,
                    json!({"metadata": {"finalizers": finalizers}}),
                )
                .await;
            }
            (36..42, ..) => drop(self.finalize_one().await),
            (42..47, ..) => {
                let seconds = self.random.u16(1..40);
                self.pass(seconds).await;
            }
            (47..49, ..) => {
                self.history.push("restart".to_owned());
                self.api.restart().await;
            }
            (49..56, ..) => self.restore_containers().await,
            _ => self.create().await,
        }
        Step::default()
    }

    /// Does what the finalizer's controller would. Gives whether any object was waiting for that.
    async fn finalize_one(&mut self) -> bool {
        let Some((path, object)) =
            self.pick(|object| deadline(object).is_some() && has(object, HOLD))
        else {
            return false;
        };
        let others: Vec<_> = list_of(&object["metadata"]["finalizers"])
            .iter()
            .filter(|name| *name != HOLD)
            .collect();
        self.write(
            "PATCH",
            &path,
            &path,
            json!({"metadata": {"finalizers": others}}),
        )
        .await;
        true
    }

    async fn verify(&mut self, step: Step) {
        let after = self.observe().await;
        for (path, old) in &self.world {
            self.check_change(path, old, &after, &step);
        }
        for (path, object) in &after {
            self.check_state(path, object, &after);
        }
        if let Some(preview) = &step.preview {
            self.check_preview(preview, &after);
            self.previews += 1;
        }
        self.world = after;
    }

    fn check_change(&self, path: &str, old: &Value, after: &World, step: &Step) {
        let (new, is_target) = (after.get(path), step.deleted.as_deref() == Some(path));
        self.check(
            new.is_some() || !has(old, HOLD),
            "went in spite of its finalizer",
            path,
        );
        if let Some(ends) = deadline(old) {
            self.check(
                new.is_none_or(|new| deadline(new).is_some_and(|now| now <= ends)),
                "has a later deadline",
                path,
            );
            let is_running = grace(old) > Some(0) && self.now < ends && !is_target;
            self.check(
                !is_running || new.and_then(grace) == grace(old),
                "lost its grace period",
                path,
            );
            return;
        }
        let is_closed = |container: &String| {
            after
                .get(container)
                .is_none_or(|found| deadline(found).is_some())
        };
        if is_target
            || new.is_some_and(|new| deadline(new).is_none())
            || containers(old).iter().any(is_closed)
        {
            return;
        }
        // An owner that is still there, but terminating, may have waited in the foreground during this step.
        let is_alive = |to: &Value| match (owner(&self.world, old, to), owner(after, old, to)) {
            (Ok(before), Ok(now)) => {
                let is_deleted = before.is_some_and(|before| {
                    step.deleted
                        .as_ref()
                        .is_some_and(|path| self.world[path] == *before)
                });
                let was_idle = before.is_some_and(|before| {
                    deadline(before).is_some() && !waits_in_foreground(before)
                });
                (is_deleted && step.orphans)
                    || now.is_some_and(|now| deadline(now).is_none() || (was_idle && !is_deleted))
            }
            _ => true,
        };
        self.check(
            !owners(old).is_empty(),
            "was collected although it had no owner",
            path,
        );
        self.check(
            !owners(old).iter().any(is_alive),
            "was collected in spite of a living owner",
            path,
        );
    }

    fn check_state(&self, path: &str, object: &Value, world: &World) {
        for container in containers(object) {
            self.check(
                world.contains_key(&container),
                "outlives its type or namespace",
                path,
            );
            self.check(
                deadline(&world[&container]).is_none() || deadline(object).is_some(),
                "was missed by cleanup",
                path,
            );
        }
        let keeps = |to: &Value| {
            owner(world, object, to).map_or(true, |found| {
                found.is_some_and(|owner| !waits_in_foreground(owner))
            })
        };
        let is_kept = owners(object).is_empty() || owners(object).iter().any(keeps);
        self.check(
            is_kept || deadline(object).is_some(),
            "has no owner left, and was not collected",
            path,
        );
        self.check(
            grace(object) <= Some(0) || deadline(object) > Some(self.now),
            "is past its deadline",
            path,
        );
    }

    fn check_preview(&self, preview: &Value, after: &World) {
        let foreseen = |wanted: &dyn Fn(&Value) -> bool| -> BTreeSet<String> {
            let effects = list_of(&preview["effects"])
                .iter()
                .filter(|effect| wanted(effect));
            let objects = effects.flat_map(|effect| list_of(&effect["objects"]));
            let field =
                |object: &Value, field: &str| object[field].as_str().unwrap_or_default().to_owned();
            objects
                .map(|object| {
                    path_of(
                        &field(object, "resource"),
                        &field(object, "namespace"),
                        &field(object, "name"),
                    )
                })
                .collect()
        };
        let at_once = |outcome: &str| {
            foreseen(&|effect| effect["outcome"] == outcome && effect["later"] == false)
        };
        let [removed, waiting, orphaned, kept] =
            ["Removed", "Waiting", "Orphaned", "Kept"].map(at_once);
        let later = foreseen(&|effect| effect["later"] == true);
        for (path, old) in &self.world {
            let matches = match after.get(path) {
                None => removed.contains(path),
                Some(_) if removed.contains(path) => false,
                Some(new) if deadline(new).is_some() => {
                    waiting.contains(path) || deadline(old).is_some()
                }
                Some(_) if waiting.contains(path) => false,
                Some(new) if owners(new).len() == owners(old).len() => {
                    !orphaned.contains(path) && !kept.contains(path)
                }
                Some(new) if owners(new).is_empty() => orphaned.contains(path),
                Some(_) => kept.contains(path) || later.contains(path),
            };
            self.check(
                matches,
                &format!("did not fare as the preview said: {preview}"),
                path,
            );
        }
    }

    /// Once finalizers go and time passes, no deletion is left unfinished.
    async fn drain(&mut self) {
        for _ in 0..self.world.len() + 2 {
            while self.finalize_one().await {
                self.verify(Step::default()).await;
            }
            if self.world.values().all(|object| deadline(object).is_none()) {
                return;
            }
            self.pass(60).await;
            self.verify(Step::default()).await;
        }
        let stuck = self.api.get("/crdlite/v1/why").await.body;
        self.check(false, "did not drain", &stuck.to_string());
    }
}

/// Gives how many previews were compared.
async fn run(seed: u64) -> usize {
    let (api, history) = (start().await, vec![format!("seed {seed}")]);
    let created = text(&api.get(WIDGET_CRD).await.ok(), "creationTimestamp")
        .parse::<jiff::Timestamp>()
        .unwrap();
    let (random, world) = (Rng::with_seed(seed), World::new());
    let mut run = Run {
        api,
        random,
        world,
        now: created.as_second(),
        history,
        previews: 0,
    };
    run.verify(Step::default()).await;
    run.restore_containers().await;
    for _ in 0..STEPS {
        let step = run.act().await;
        run.verify(step).await;
    }
    run.drain().await;
    while let Some(container) =
        run.pick(|object| !is_instance(object) && deadline(object).is_none())
    {
        let step = run.delete(container).await;
        run.verify(step).await;
    }
    run.drain().await;
    run.check(
        run.world.is_empty(),
        "is not empty in the end",
        "the server",
    );
    run.previews
}

#[tokio::test]
async fn random_histories_keep_the_rules() {
    let seeds = std::env::var("CRDLITE_MODEL_SEEDS").unwrap_or_else(|_| "0..5".to_owned());
    let (first, end) = seeds
        .split_once("..")
        .expect("seeds are given as FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        assert!(
            run(seed).await > 5,
            "seed {seed} deleted too little to show anything"
        );
    }
}
