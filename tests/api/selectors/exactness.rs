//! Selected lists and watches give what a client finds by filtering plain ones, while objects and their CRD
//! change at random. `CRDLITE_SEED` picks another run.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::query::{COLOURS, LABELS, NAMES, NAMESPACES, Query, pick};
use super::{conversion_by, definition, redefine, swapping_hook};
use crate::support::{Binary, Client, Postgres, Watch, succeed};

const VERSIONS: [&str; 2] = ["v1", "v2"];
const FIELDS: [&str; 3] = ["colour", "size", "lit"];
const ROUNDS: usize = 6;
const WRITES: usize = 60;
const WATCHES: usize = 24;
const LISTS: usize = 30;

#[tokio::test]
async fn selections_equal_a_plain_scan() {
    let folder = tempfile::tempdir().unwrap();
    let server = Binary::serve(folder.path(), &[]).await;
    compare(&server, &server).await;
    succeed(folder.path(), &["db", "check"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn selections_equal_a_plain_scan_on_another_replica() {
    let postgres = Postgres::start().await;
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let flags = ["--database", &postgres.url];
    let reader = Binary::serve(folders[0].path(), &flags).await;
    let writer = Binary::serve(folders[1].path(), &flags).await;
    compare(&writer, &reader).await;
    succeed(folders[0].path(), &["db", "check", flags[0], flags[1]]).await;
}

async fn compare(writer: &Client, reader: &Client) {
    let seed = std::env::var("CRDLITE_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("seed {seed}");
    let rng = &mut Rng::with_seed(seed);
    let hook = swapping_hook().await;
    let mut crd = random_definition(rng, 0, conversion_by(&hook));
    writer.define(crd.clone()).await;
    write_at_random(writer, rng, 5 * NAMES).await;
    let mut events = 0;
    let mut items = 0;
    for round in 1..=ROUNDS {
        let random_query = |rng: &mut Rng| {
            let position = rng.usize(..VERSIONS.len());
            let selectable = crd["spec"]["versions"][position]["selectableFields"].to_string();
            let mut fields = FIELDS.to_vec();
            fields.retain(|field| selectable.contains(field));
            Query::random(rng, VERSIONS[position], &fields)
        };
        let start = reader.get(&Query::everything("v1").path()).await.ok();
        let start = revision_of(&start);
        let mut queries = Vec::from(VERSIONS.map(Query::everything));
        queries.extend((0..WATCHES).map(|_| random_query(rng)));
        let open = async |query: &Query| {
            let path = format!("{}&resourceVersion={start}", query.path());
            reader.watch(&path).await
        };
        // Some hear of each write as it happens, and the others start in the past.
        let (early, late) = queries.split_at(WATCHES * 3 / 4);
        let mut watches: Vec<_> = stream::iter(early).then(&open).collect().await;
        let middle = write_at_random(writer, rng, WRITES / 2).await;
        let end = write_at_random(writer, rng, WRITES / 2).await;
        watches.extend(stream::iter(late).then(&open).collect::<Vec<_>>().await);

        let mut plain = BTreeMap::new();
        for version in VERSIONS {
            for revision in [start, middle, end] {
                let everything = list(reader, &Query::everything(version), revision, 0).await;
                plain.insert((version, revision), everything);
            }
        }
        for _ in 0..LISTS {
            let query = random_query(rng);
            let revision = pick(rng, &[start, middle, end]);
            let mut expected = plain[&(query.version, revision)].clone();
            expected.retain(|object| query.selects(object));
            let limit = pick(rng, &[0, 1 + expected.len() / 3, expected.len()]);
            let selected = list(reader, &query, revision, limit).await;
            let context = format!("round {round}, at {revision}, by {limit}: {query:?}");
            assert_eq!(names(&selected), names(&expected), "{context}");
            assert_eq!(selected, expected, "{context}");
            items += selected.len();
        }

        // A change to the CRD ends every watch, after its last event.
        crd = random_definition(rng, round, conversion_by(&hook));
        let heard = futures_util::future::join_all(watches.into_iter().map(read_to_end));
        let heard = tokio::join!(heard, redefine(writer, &crd)).0;
        for (query, selected) in queries.iter().zip(&heard) {
            let all = &heard[usize::from(query.version == VERSIONS[1])];
            let expected = select_events(query, &plain[&(query.version, start)], all);
            assert_eq!(*selected, expected, "round {round}: {query:?}");
            events += selected.len();
        }
        // The plain watch itself must lead from the one plain list to the other.
        let mut replayed = by_key(&plain[&("v1", start)]);
        for event in &heard[0] {
            match event["type"].as_str() {
                Some("DELETED") => replayed.remove(&key_of(&event["object"])),
                _ => replayed.insert(key_of(&event["object"]), event["object"].clone()),
            };
        }
        assert_eq!(replayed, by_key(&plain[&("v1", end)]), "round {round}");
    }
    assert!(
        items > 1000 && events > 500,
        "{items} items, {events} events"
    );
}

/// From round to round, fields become selectable, get defaults and are pruned, and the storage version moves.
fn random_definition(rng: &mut Rng, round: usize, by_webhook: Value) -> Value {
    let mut properties = [(); 2].map(|()| {
        let mut properties = json!({
            "colour": {"type": "string"}, "size": {"type": "integer"}, "lit": {"type": "boolean"},
            format!("round{round}"): {"type": "string"},
        });
        match rng.u8(..6) {
            0 | 1 => properties["colour"]["default"] = pick(rng, &COLOURS).into(),
            2 => properties["size"]["default"] = 1.into(),
            3 => drop(
                properties
                    .as_object_mut()
                    .unwrap()
                    .remove(pick(rng, &FIELDS)),
            ),
            _ => {}
        }
        properties
    });
    let mut selectable = FIELDS.to_vec();
    selectable.retain(|_| round > 0 && rng.u8(..4) > 0);
    // As in Kubernetes, versions with different schemas cannot have the same selectable fields.
    properties[1]["own"] = json!({"type": "string"});
    selectable.push("own");
    let mut crd = definition(properties.each_ref(), &selectable);
    let stored = usize::from(round > 1 && rng.bool());
    for position in 0..VERSIONS.len() {
        crd["spec"]["versions"][position]["storage"] = (position == stored).into();
    }
    crd["spec"]["conversion"] = match round % 3 {
        2 => by_webhook,
        _ => json!({"strategy": "None", "webhook": null}),
    };
    crd
}

/// Gives the latest revision afterwards.
async fn write_at_random(api: &Client, rng: &mut Rng, count: usize) -> u64 {
    let writes: Vec<_> = (0..count).map(|_| random_write(rng)).collect();
    let write = async |(path, object): (String, Option<Value>)| match object {
        Some(object) => drop(
            api.apply(&format!("{path}?fieldManager=test&force=true"), object)
                .await,
        ),
        None => drop(api.delete(&path).await),
    };
    stream::iter(writes).for_each_concurrent(8, &write).await;
    let first = format!("{}&limit=1", Query::everything("v1").path());
    revision_of(&api.get(&first).await.ok())
}

/// A path, and what to apply there or none to delete. One with a field that its version lacks is refused.
fn random_write(rng: &mut Rng) -> (String, Option<Value>) {
    let version = pick(rng, &VERSIONS);
    let name = format!("w{}", rng.usize(..NAMES));
    let namespace = pick(rng, &NAMESPACES);
    let path = format!("/apis/example.com/{version}/namespaces/{namespace}/widgets/{name}");
    if rng.u8(..8) == 0 {
        return (path, None);
    }
    let mut object = json!({
        "apiVersion": format!("example.com/{version}"), "kind": "Widget", "metadata": {"name": name},
    });
    for ((key, values), percent) in LABELS.into_iter().zip([95, 70, 70, 5]) {
        if rng.u8(..100) < percent {
            object["metadata"]["labels"][key] = pick(rng, values).into();
        }
    }
    // More labels than the index takes one by one.
    if rng.u8(..40) == 0 {
        for number in 0..70 {
            object["metadata"]["labels"][format!("filler{number}")] = "x".into();
        }
    }
    let values = [
        json!(pick(rng, &COLOURS)),
        json!(rng.i8(-1..2)),
        json!(rng.bool()),
    ];
    for (field, value) in FIELDS.into_iter().zip(values) {
        if rng.bool() {
            object["spec"][field] = value;
        }
    }
    (path, Some(object))
}

fn revision_of(object: &Value) -> u64 {
    let text = object["metadata"]["resourceVersion"].as_str();
    text.unwrap().parse().unwrap()
}

fn key_of(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!("{}/{}", metadata["namespace"], metadata["name"])
}

fn names(objects: &[Value]) -> Vec<String> {
    objects.iter().map(key_of).collect()
}

fn by_key(objects: &[Value]) -> BTreeMap<String, Value> {
    names(objects).into_iter().zip(objects.to_vec()).collect()
}

/// All pages of a list at a revision. A limit of 0 is none.
async fn list(api: &Client, query: &Query, revision: u64, limit: usize) -> Vec<Value> {
    let mut position = format!("resourceVersion={revision}&resourceVersionMatch=Exact");
    let mut items = Vec::new();
    loop {
        let path = format!("{}&limit={limit}&{position}", query.path());
        let mut page = api.get(&path).await.ok();
        let found = page["items"].as_array_mut().unwrap();
        assert!(limit == 0 || found.len() <= limit);
        items.append(found);
        match page["metadata"]["continue"].as_str() {
            None | Some("") => return items,
            Some(token) => position = format!("continue={token}"),
        }
    }
}

async fn read_to_end(mut watch: Watch) -> Vec<Value> {
    let mut events = Vec::new();
    while let Some(event) = watch.next().await {
        events.push(event);
    }
    events
}

/// What a watcher of the query must hear, given all objects at its start and all events since.
fn select_events(query: &Query, start: &[Value], all: &[Value]) -> Vec<Value> {
    let mut objects = by_key(start);
    let mut selected = Vec::new();
    for event in all {
        let object = &event["object"];
        let new = Some(object.clone()).filter(|_| event["type"] != "DELETED");
        let old = match &new {
            Some(new) => objects.insert(key_of(object), new.clone()),
            None => objects.remove(&key_of(object)),
        };
        let matching = |side: Option<Value>| side.filter(|object| query.selects(object));
        let (kind, mut shown) = match (matching(old), matching(new)) {
            (None, None) => continue,
            (None, Some(new)) => ("ADDED", new),
            (Some(_), Some(new)) => ("MODIFIED", new),
            (Some(old), None) => ("DELETED", old),
        };
        shown["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        selected.push(json!({"type": kind, "object": shown}));
    }
    selected
}
