//! Clients that keep working, and recording, while their servers come and go.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::check::{Answer, Call, Change, History, State, Verb};
use crate::support::{CRDS, Client, WIDGETS, crd, soon, widget};

const CLIENTS: usize = 6;
const NAMES: usize = 5;
/// Its creation is the last change, so a watch that has seen it is complete.
const LAST: &str = "last";
const GADGETS: &str = "/apis/example.com/v1/namespaces/default/gadgets";

pub struct Workload {
    world: Arc<World>,
    clients: Vec<JoinHandle<()>>,
    watches: Vec<JoinHandle<Vec<Change>>>,
}

struct World {
    servers: Mutex<Vec<Client>>,
    clock: AtomicU64,
    calls: Mutex<Vec<Call>>,
    answered: watch::Sender<usize>,
    cleanups: watch::Sender<usize>,
    is_over: AtomicBool,
}

impl Workload {
    pub async fn start(servers: Vec<Client>, random: &mut Rng) -> Self {
        let start = number(&servers[0].define(crd("Widget")).await["metadata"]["resourceVersion"]);
        let world = Arc::new(World {
            servers: Mutex::new(servers),
            clock: AtomicU64::new(1),
            calls: Mutex::default(),
            answered: watch::Sender::new(0),
            cleanups: watch::Sender::new(0),
            is_over: AtomicBool::new(false),
        });
        let mut clients: Vec<_> = (0..CLIENTS)
            .map(|_| tokio::spawn(world.clone().call_at_random(random.fork())))
            .collect();
        clients.push(tokio::spawn(world.clone().churn_types(random.fork())));
        let watches = (0..3).map(|first| tokio::spawn(world.clone().watch(first, start)));
        let watches = watches.collect();
        Self {
            world,
            clients,
            watches,
        }
    }

    pub fn replace_server(&self, index: usize, server: Client) {
        self.world.servers.lock()[index] = server;
    }

    /// Waits until so many more calls have had a definite answer.
    pub async fn answers(&self, more: usize) {
        advance(&self.world.answered, more).await;
    }

    /// Waits until the deletion of a CRD that has not begun yet has ended.
    pub async fn cleanup(&self) {
        advance(&self.world.cleanups, 2).await;
    }

    pub async fn finish(self) -> History {
        self.world.is_over.store(true, SeqCst);
        for client in self.clients {
            soon(client).await.unwrap();
        }
        for verb in [Verb::Create, Verb::List] {
            let is_unknown = async || {
                self.world.call(&self.world.server(0), verb, LAST).await == Answer::Unknown
            };
            soon(async { while is_unknown().await {} }).await;
        }
        let mut watches = Vec::new();
        for watch in self.watches {
            watches.push(soon(watch).await.unwrap());
        }
        let calls = self.world.calls.lock().clone();
        println!("{} cleanups", *self.world.cleanups.borrow());
        History { calls, watches }
    }
}

async fn advance(counter: &watch::Sender<usize>, by: usize) {
    let (goal, mut counter) = (*counter.borrow() + by, counter.subscribe());
    soon(counter.wait_for(|count| *count >= goal))
        .await
        .unwrap();
}

impl World {
    fn server(&self, choice: usize) -> Client {
        let servers = self.servers.lock();
        servers[choice % servers.len()].clone()
    }

    async fn call_at_random(self: Arc<Self>, mut random: Rng) {
        let mut seen: HashMap<String, u64> = HashMap::new();
        while !self.is_over.load(SeqCst) {
            let name = format!("w{}", random.usize(..NAMES));
            let revision = seen.get(&name).copied().unwrap_or(1);
            let verb = match random.u8(..10) {
                0 | 1 => Verb::Get,
                2 => Verb::List,
                3 | 4 => Verb::Create,
                5 | 6 => Verb::Patch,
                7 => Verb::Update(revision),
                _ => Verb::Delete(revision),
            };
            let server = self.server(random.usize(..));
            match self.call(&server, verb, &name).await {
                Answer::Object(state) => seen.extend([(name, state.revision)]),
                Answer::Objects(all) => {
                    seen.extend(all.into_iter().map(|(name, s)| (name, s.revision)))
                }
                _ => {}
            }
        }
    }

    async fn call(&self, server: &Client, verb: Verb, name: &str) -> Answer {
        let (sent, path) = (self.clock.fetch_add(1, SeqCst), format!("{WIDGETS}/{name}"));
        let mut object = widget(name);
        object["spec"] = json!({"writer": sent});
        let (method, path, body) = match verb {
            Verb::Get => ("GET", &*path, Value::Null),
            Verb::List => ("GET", WIDGETS, Value::Null),
            Verb::Create => ("POST", WIDGETS, object),
            Verb::Patch => ("PATCH", &*path, object),
            Verb::Update(revision) => {
                object["metadata"]["resourceVersion"] = revision.to_string().into();
                ("PUT", &*path, object)
            }
            Verb::Delete(revision) => {
                let preconditions = json!({"resourceVersion": revision.to_string()});
                ("DELETE", &*path, json!({"preconditions": preconditions}))
            }
        };
        let answer = match (send(server, method, path, &body).await, verb) {
            (None, _) => Answer::Unknown,
            (Some((404, status)), _) if status["details"]["name"] == name => Answer::NotFound,
            (Some((409, _)), _) => Answer::Conflict,
            (Some((200, _)), Verb::Delete(_)) => Answer::Deleted,
            (Some((200, list)), Verb::List) => {
                let items = list["items"].as_array().unwrap().iter();
                Answer::Objects(items.map(|item| (name_of(item), state_of(item))).collect())
            }
            (Some((200 | 201, object)), _) => Answer::Object(state_of(&object)),
            (Some(other), _) => panic!("{verb:?} {name}: {other:?}"),
        };
        self.calls.lock().push(Call {
            name: name.to_owned(),
            verb,
            sent,
            answered: self.clock.fetch_add(1, SeqCst),
            answer: answer.clone(),
        });
        self.answered
            .send_modify(|count| *count += usize::from(answer != Answer::Unknown));
        answer
    }

    /// Resumes on the next server, from the last event, whenever its stream breaks.
    async fn watch(self: Arc<Self>, mut choice: usize, mut after: u64) -> Vec<Change> {
        let mut changes = Vec::new();
        loop {
            let (server, path) = (
                self.server(choice),
                format!("{WIDGETS}?resourceVersion={after}"),
            );
            if let Some(mut watch) = server.try_watch(&path).await {
                while let Ok(Some(event)) = watch.try_next().await
                    && event["object"]["code"] != 503
                {
                    assert_ne!(event["type"], "ERROR", "{event}");
                    let (name, state) = (name_of(&event["object"]), state_of(&event["object"]));
                    after = state.revision;
                    changes.push(Change {
                        name: name.clone(),
                        revision: state.revision,
                        is_addition: event["type"] == "ADDED",
                        state: (event["type"] != "DELETED").then_some(state),
                    });
                    if name == LAST {
                        return changes;
                    }
                }
            }
            choice += 1;
            pause().await;
        }
    }

    /// Defines a type, fills it, and deletes it while more instances arrive. Each new life must begin empty.
    async fn churn_types(self: Arc<Self>, mut random: Rng) {
        let definition = format!("{CRDS}/gadgets.example.com");
        let gadget = |metadata| json!({"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": metadata});
        let held = gadget(json!({"name": "held", "finalizers": ["example.com/hold"]}));
        let (any, nothing) = (gadget(json!({"generateName": "g"})), Value::Null);
        while !self.is_over.load(SeqCst) {
            self.until(&mut random, "POST", CRDS, &crd("Gadget"), &[201, 409])
                .await;
            let list = self
                .until(&mut random, "GET", GADGETS, &nothing, &[200])
                .await;
            assert_eq!(list["items"], json!([]), "instances outlived their CRD");
            self.until(&mut random, "POST", GADGETS, &held, &[201, 409])
                .await;
            let racers = (0..4).map(|_| random.fork()).map(async |mut random| {
                let mut is_open = true;
                while is_open {
                    let answer = self
                        .until(&mut random, "POST", GADGETS, &any, &[201, 403])
                        .await;
                    is_open = answer["code"] != 403;
                }
            });
            let racers = futures_util::future::join_all(racers);
            tokio::join!(
                racers,
                self.until(&mut random, "DELETE", &definition, &nothing, &[200])
            );
            let (path, release) = (
                format!("{GADGETS}/held"),
                json!({"metadata": {"finalizers": null}}),
            );
            self.until(&mut random, "PATCH", &path, &release, &[200, 404])
                .await;
            self.until(&mut random, "GET", &definition, &nothing, &[404])
                .await;
            self.cleanups.send_modify(|count| *count += 1);
        }
    }

    async fn until(
        &self,
        random: &mut Rng,
        method: &str,
        path: &str,
        body: &Value,
        codes: &[u16],
    ) -> Value {
        loop {
            match send(&self.server(random.usize(..)), method, path, body).await {
                Some((code, answer)) if codes.contains(&code) => return answer,
                Some((code, answer)) => {
                    assert!(method == "GET", "{method} {path}: {code} {answer}")
                }
                None => {}
            }
            pause().await;
        }
    }
}

/// Gives nothing if the server or its database is away.
async fn send(server: &Client, method: &str, path: &str, body: &Value) -> Option<(u16, Value)> {
    let media = if method == "PATCH" {
        "application/merge-patch+json"
    } else {
        "application/json"
    };
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    match server.try_send(method, path, media, body).await {
        Ok(answer) if answer.code != 503 => return Some((answer.code, answer.body)),
        Ok(answer) => assert!(answer.headers.contains_key("retry-after")),
        Err(_) => {}
    }
    pause().await;
    None
}

/// Leaves the processor to a server that is starting.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(10)).await;
}

fn number(text: &Value) -> u64 {
    text.as_str().unwrap().parse().unwrap()
}

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().to_owned()
}

fn state_of(object: &Value) -> State {
    State {
        revision: number(&object["metadata"]["resourceVersion"]),
        writer: object["spec"]["writer"].as_u64().unwrap(),
        generation: object["metadata"]["generation"].as_u64().unwrap(),
    }
}
