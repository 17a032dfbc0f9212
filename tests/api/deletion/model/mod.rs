//! Random histories of creates, edits, deletes, undeletes, purges, clock steps and restarts, checked against
//! what must always hold.
//!
//! Requests come in bursts that race the controllers, and the server settles only between bursts. The model
//! knows the rules of docs/deletion.md, and nothing of how the server carries them out.
//!
//! `CRDLITE_MODEL_SEEDS=100..200` runs other seeds than the usual few. A seed fixes the requests, not the races.

mod rules;
mod steps;
mod undo;
mod world;

use std::ops::Range;

use crdlite::testing::{TestServer, TestServerBuilder};
use fastrand::Rng;
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use self::rules::{Burst, Verdict, ensure};
use self::world::*;
use super::{WIDGET_CRD, list_of, start_with};
use crate::support::{Api, Postgres};

const BURSTS: usize = 90;
const UNDO_ROUNDS: usize = 6;
const SPACES: [&str; 2] = ["north", "south"];

struct Run {
    api: Api,
    random: Rng,
    /// The last settled state, with the answers to the client's writes since.
    world: World,
    burst: Burst,
    /// In Unix seconds.
    now: i64,
    history: Vec<String>,
    previews_compared: usize,
}

impl Run {
    async fn start(seed: u64, settings: TestServerBuilder) -> Self {
        let api = start_with(undo::with_trash(settings)).await;
        let definition = api.get(WIDGET_CRD).await.ok();
        let created: jiff::Timestamp = text(&definition, "creationTimestamp").parse().unwrap();
        let mut run = Self {
            api,
            random: Rng::with_seed(seed),
            world: World::new(),
            burst: Burst::default(),
            now: created.as_second(),
            history: vec![format!("seed {seed}")],
            previews_compared: 0,
        };
        run.verify().await;
        run.restore_containers().await;
        run.verify().await;
        run
    }

    #[track_caller]
    fn check(&self, path: &str, verdict: Verdict) {
        if let Err(fault) = verdict {
            panic!("after:\n{}\n{path} {fault}", self.history.join("\n"));
        }
    }

    async fn observe(&self) -> World {
        self.api.server.settle().await.unwrap();
        let mut world = World::new();
        for kind in &KINDS {
            let list = self.api.get(&kind.collection("")).await;
            if list.code == 404 {
                let stored = self
                    .api
                    .stored(&format!("{}.example.com", kind.plural()))
                    .await;
                self.check(kind.name, ensure(stored.is_none(), "outlives its type"));
                continue;
            }
            for mut object in list_of(&list.ok()["items"]).to_vec() {
                object["apiVersion"] = kind.api_version.into();
                object["kind"] = kind.name.into();
                if !NAMESPACE.is(&object) || SPACES.contains(&text(&object, "name")) {
                    world.insert(path_of(&object), object);
                }
            }
        }
        world
    }

    /// Ends a burst: lets the server settle, and checks all rules.
    async fn verify(&mut self) {
        let after = self.observe().await;
        self.history.push("settle".to_owned());
        let is_single = self.burst.steps <= 1;
        let preview = self.burst.preview.take().filter(|_| is_single);
        for (path, old) in &self.world {
            self.check(path, self.burst.check_change(old, &after, self.now));
            if let Some(preview) = &preview {
                self.check(path, rules::check_preview(preview, old, &after));
            }
        }
        self.previews_compared += usize::from(preview.is_some());
        for (path, object) in &after {
            self.check(path, rules::check_state(object, &after, self.now));
        }
        if is_single {
            self.check_late_deletes(&after).await;
        }
        self.world = after.clone();
        self.burst = Burst {
            start: after,
            ..Burst::default()
        };
        if let Some(object) = self.pick(is_terminating) {
            let why = self
                .api
                .get(&format!("/crdlite/v1/why?{}", query_for(&object)))
                .await;
            self.check(
                &path_of(&object),
                rules::check_explanation(&object, &self.world, &why.ok()),
            );
        }
    }

    /// What the DELETE of a namespace has just removed can still be deleted, if its type is served.
    async fn check_late_deletes(&self, after: &World) {
        let is_deleted =
            |path: String| self.burst.deleted.contains(text(&self.world[&path], "uid"));
        for (path, old) in &self.burst.start {
            if !after.contains_key(path)
                && namespace_of(old).is_some_and(is_deleted)
                && definition_of(old).is_none_or(|definition| after.contains_key(&definition))
            {
                let code = self.api.delete(path).await.code;
                self.check(
                    path,
                    ensure(code == 200, "cannot be deleted just after its namespace"),
                );
            }
        }
    }

    async fn play(&mut self, bursts: usize) {
        for _ in 0..bursts {
            for _ in 0..[1, 1, 1, 2, 3, 6][self.random.usize(..6)] {
                self.step().await;
            }
            self.verify().await;
            if self.random.u8(..5) == 0 {
                self.use_trash().await;
            }
        }
    }

    /// Grows a world in which nothing is terminating, and undoes deletions in it.
    async fn play_undoing(&mut self, rounds: usize) {
        let mut changed = 0;
        for _ in 0..rounds {
            self.play(4).await;
            self.drain().await;
            self.restore_containers().await;
            for _ in 0..10 {
                self.create().await;
            }
            self.burst.steps += 2;
            self.verify().await;
            self.drain().await;
            for _ in 0..3 {
                changed += self.delete_and_undo().await;
            }
        }
        self.check(
            "the history",
            ensure(changed > 3 * rounds, "undid too little to show anything"),
        );
    }

    /// Once protection and finalizers go and time passes, no deletion is left unfinished.
    async fn drain(&mut self) {
        while let Some(protected) =
            self.pick(|object| object["metadata"]["annotations"][PROTECT].is_string())
        {
            self.patch(&protected, json!({"annotations": {PROTECT: null}}))
                .await;
            self.verify().await;
        }
        for _ in 0..self.world.len() + 2 {
            while self.finalize_one().await {
                self.verify().await;
            }
            // As on Kubernetes, a container and an owner inside it can wait for each other until someone steps in.
            let is_knotted = |object: &Value| {
                is_container(object) && is_terminating(object) && !references(object).is_empty()
            };
            if let Some(container) = self.pick(is_knotted) {
                self.patch(&container, json!({"ownerReferences": null}))
                    .await;
                self.burst.steps += 2;
            }
            // A claim waits for as long as its Pod is left alone.
            let stuck = self
                .world
                .values()
                .filter(|claim| is_terminating(claim) && has(claim, CLAIM_PROTECTION));
            let users = stuck.flat_map(|claim| users_of(&self.world, claim));
            let pods: Vec<_> = users.filter(|pod| !is_terminating(pod)).cloned().collect();
            for pod in pods {
                self.api
                    .delete(&format!("{}?propagationPolicy=Background", path_of(&pod)))
                    .await;
                self.history.push(format!("DELETE {}", path_of(&pod)));
                self.burst.deleted.insert(text(&pod, "uid").to_owned());
                self.burst.steps += 2;
            }
            self.verify().await;
            if !self.world.values().any(is_terminating) {
                return;
            }
            self.pass(60).await;
            self.verify().await;
        }
        let stuck = self.api.get("/crdlite/v1/why").await.body;
        self.check("the server", Err(format!("did not drain: {stuck}")));
    }

    /// Deletes everything, and so leaves the database ready for another run.
    async fn finish(mut self) -> usize {
        self.drain().await;
        while let Some(container) =
            self.pick(|object| is_container(object) && !is_terminating(object))
        {
            self.delete(&container).await;
            self.verify().await;
        }
        self.drain().await;
        self.check(
            "the server",
            ensure(self.world.is_empty(), "is not empty in the end"),
        );
        self.expire_trash().await;
        self.previews_compared
    }
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("CRDLITE_MODEL_SEEDS") else {
        return usual;
    };
    let (first, end) = seeds
        .split_once("..")
        .expect("seeds are given as FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test]
async fn random_histories_keep_the_rules() {
    for seed in seeds(0..3) {
        let mut run = Run::start(seed, TestServer::builder()).await;
        run.play(BURSTS).await;
        assert!(
            run.finish().await > 2,
            "seed {seed} deleted too little to show anything"
        );
    }
}

#[tokio::test]
async fn any_deletion_is_undone_exactly() {
    for seed in seeds(0..2) {
        let mut run = Run::start(seed, TestServer::builder()).await;
        run.play_undoing(UNDO_ROUNDS).await;
        run.finish().await;
    }
}

/// Statistics change the plans of queries, and with them the order of rows.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn random_histories_keep_the_rules_on_postgres_with_statistics() {
    const ANALYSES: usize = 3;
    let postgres = Postgres::start().await;
    let mut connection = PgConnection::connect(&postgres.url).await.unwrap();
    for seed in seeds(5..6) {
        let settings =
            TestServer::builder().configure(|server| server.database(postgres.url.as_str()));
        let mut run = Run::start(seed, settings).await;
        for _ in 0..ANALYSES {
            run.play(BURSTS / ANALYSES).await;
            sqlx::raw_sql("ANALYZE")
                .execute(&mut connection)
                .await
                .unwrap();
        }
        run.play_undoing(UNDO_ROUNDS / 2).await;
        assert!(
            run.finish().await > 2,
            "seed {seed} deleted too little to show anything"
        );
    }
}
