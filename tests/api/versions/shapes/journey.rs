//! From v1 to v2 and on to dropping v1, while clients of both versions write and the server is killed.

use std::cell::Cell;
use std::collections::HashMap;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::super::{DEFINITION, install, widget, widgets};
use super::{create, path, reshaped};
use crate::support::{Binary, Client, Postgres};

const MIGRATIONS: &str = "/apis/storagemigration.k8s.io/v1beta1/storageversionmigrations";
/// How many objects the clients write to. Each client comes to each.
const BUSY_OBJECTS: usize = 100;
/// They lie in so many stretches of the migration's walk.
const STRETCHES: usize = 5;

#[derive(Clone, Copy)]
enum Verb {
    Patch,
    Replace,
    Apply,
}

/// A client that writes ever higher counts to a field of its own.
struct Writer {
    version: &'static str,
    verb: Verb,
    /// What it writes for a count, and what v2 then shows.
    fields: fn(usize) -> [Value; 2],
    /// The write under way. One that got no answer is made again.
    count: usize,
    /// For each object, the last count that was acknowledged.
    written: HashMap<usize, usize>,
}

fn writers() -> Vec<Writer> {
    let writer = |version, verb, fields| Writer {
        version,
        verb,
        fields,
        count: 0,
        written: HashMap::new(),
    };
    fn in_both(fields: Value) -> [Value; 2] {
        [fields.clone(), fields]
    }
    vec![
        writer("v1", Verb::Patch, |n| {
            [
                json!({"address": format!("h{n}:{n}")}),
                json!({"host": format!("h{n}"), "port": n}),
            ]
        }),
        writer("v1", Verb::Replace, |n| {
            [json!({"size": n}), json!({"size": n})]
        }),
        writer("v1", Verb::Apply, |n| {
            [
                json!({"image": format!("db:{n}")}),
                json!({"image": {"repo": "db", "tag": n.to_string()}}),
            ]
        }),
        writer("v2", Verb::Patch, |n| {
            in_both(json!({"image": {"pullPolicy": format!("p{n}")}}))
        }),
        writer("v2", Verb::Replace, |n| {
            in_both(json!({"zone": format!("z{n}")}))
        }),
        writer("v2", Verb::Apply, |n| {
            in_both(json!({"tier": format!("t{n}")}))
        }),
    ]
}

fn merge(object: &mut Value, fields: &Value) {
    for (name, value) in fields.as_object().unwrap() {
        if value.is_object() && object[name].is_object() {
            merge(&mut object[name], value);
        } else {
            object[name] = value.clone();
        }
    }
}

fn name(number: usize) -> String {
    format!("w{number:05}")
}

impl Writer {
    /// Writes until it is told to stop, or the server is gone.
    async fn run(&mut self, api: &Client, objects: usize, is_over: &Cell<bool>) {
        while !is_over.get() {
            let busy = self.count * 37 % BUSY_OBJECTS;
            let number = busy % STRETCHES * (objects / STRETCHES) + busy / STRETCHES;
            match self.write(api, &name(number)).await {
                Some(200) => {
                    self.written.insert(number, self.count);
                    self.count += 1;
                }
                Some(409) => {}
                None => return,
                Some(code) => panic!("a write in {} got {code}", self.version),
            }
        }
    }

    async fn write(&self, api: &Client, name: &str) -> Option<u16> {
        let address = path(self.version, name);
        let [fields, _] = (self.fields)(self.count);
        let (method, media, query, body) = match self.verb {
            Verb::Patch => (
                "PATCH",
                "application/merge-patch+json",
                String::new(),
                json!({"spec": fields}),
            ),
            Verb::Apply => {
                let query = format!("?fieldManager=applier-{}&force=true", self.version);
                (
                    "PATCH",
                    "application/apply-patch+yaml",
                    query,
                    widget(self.version, name, fields),
                )
            }
            Verb::Replace => {
                let mut object = api.try_send("GET", &address, "", "").await.ok()?.ok();
                merge(&mut object["spec"], &fields);
                ("PUT", "application/json", String::new(), object)
            }
        };
        let answer = api
            .try_send(method, &(address + &query), media, body.to_string())
            .await;
        Some(answer.ok()?.code)
    }
}

/// Lets the clients write until `event` has happened.
async fn write_until(
    writers: &mut [Writer],
    api: &Client,
    objects: usize,
    event: impl Future<Output = ()>,
) {
    let is_over = Cell::new(false);
    let work = join_all(
        writers
            .iter_mut()
            .map(|one| one.run(api, objects, &is_over)),
    );
    tokio::join!(work, async {
        event.await;
        is_over.set(true);
    });
}

async fn migration_reaches(api: &Client, holds: impl Fn(&Value) -> bool) -> Value {
    let mut watch = api.watch(MIGRATIONS).await;
    loop {
        let status = watch.next().await.unwrap()["object"]["status"].take();
        assert_ne!(status["conditions"][1]["type"], "Failed", "{status}");
        if holds(&status) {
            return status;
        }
    }
}

async fn travel(objects: usize, flags: &[&str]) {
    let dir = TempDir::new().unwrap();
    let server = Binary::serve(dir.path(), flags).await;
    let api = Client::clone(&server);
    install(&api, &reshaped(&["v1"])).await;
    let first = async |number: usize| {
        let spec = json!({"image": format!("web:{number}"), "address": format!("h:{number}"), "ports": [{"port": number}]});
        create(&api, "v1", &name(number), spec).await;
    };
    stream::iter(0..objects)
        .for_each_concurrent(32, first)
        .await;

    // While v1 is still stored, what only v2 has is stored in the annotation.
    install(&api, &reshaped(&["v1", "v2"])).await;
    let mut writers = writers();
    let mut changes = api
        .watch(&(widgets("v2") + "?resourceVersionMatch=NotOlderThan&sendInitialEvents=false"))
        .await;
    let some_writes = async move {
        for _ in 0..2 * BUSY_OBJECTS {
            changes.next().await.unwrap();
        }
    };
    write_until(&mut writers, &api, objects, some_writes).await;

    install(&api, &reshaped(&["v2", "v1"])).await;
    let spec = json!({"resource": {"group": "example.com", "resource": "widgets"}});
    api.post(
        MIGRATIONS,
        json!({"metadata": {"name": "widgets"}, "spec": spec}),
    )
    .await
    .ok();
    let seen = |status: &Value| status["progress"]["seen"].as_u64().unwrap_or(0) as usize;
    let crash = async {
        let status = migration_reaches(&api, |status| seen(status) >= objects / 4).await;
        server.stop("KILL").await;
        assert!(seen(&status) < objects, "the crash came too late");
    };
    write_until(&mut writers, &api, objects, crash).await;

    let api = Binary::serve(dir.path(), flags).await;
    let has_succeeded = |status: &Value| status["conditions"][1]["type"] == "Succeeded";
    let end = async { _ = migration_reaches(&api, has_succeeded).await };
    write_until(&mut writers, &api, objects, end).await;

    install(&api, &reshaped(&["v2"])).await;
    assert_eq!(
        api.get(DEFINITION).await.ok()["status"]["storedVersions"],
        json!(["v2"])
    );
    assert_eq!(api.get(&widgets("v1")).await.code, 404);
    let list = api.get(&widgets("v2")).await.ok();
    let items = list["items"].as_array().unwrap();
    assert_eq!(items.len(), objects);
    for (number, item) in items.iter().enumerate() {
        let image = json!({"repo": "web", "tag": number.to_string()});
        let mut wanted =
            json!({"image": image, "host": "h", "port": number, "ports": [{"number": number}]});
        for writer in &writers {
            if let Some(count) = writer.written.get(&number) {
                merge(&mut wanted, &(writer.fields)(*count)[1]);
            }
        }
        assert_eq!(item["spec"], wanted, "{item}");
        assert!(item["metadata"].get("annotations").is_none(), "{item}");
    }
    assert!(writers.iter().all(|writer| writer.count > 1));
}

#[tokio::test]
async fn twenty_thousand_objects_change_their_shape_and_lose_nothing() {
    travel(20_000, &[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn objects_change_their_shape_on_postgres() {
    let postgres = Postgres::start().await;
    travel(4000, &["--database", &postgres.url]).await;
}
