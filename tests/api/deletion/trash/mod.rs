//! The trash, undelete and protection. Each case runs on SQLite and on PostgreSQL.

/// Makes a test on a SQLite file of each case, and one test that runs them all on PostgreSQL.
macro_rules! on_both_databases {
    ($($case:ident),+ $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $case() {
                let folder = tempfile::tempdir().unwrap();
                super::$case(folder.path().join("crdlite.db").to_str().unwrap()).await;
            })+
        }

        #[tokio::test]
        #[ignore = "needs PostgreSQL"]
        async fn postgres() {
            let postgres = crate::support::Postgres::start().await;
            let mut sql = postgres.connect().await;
            let mut names = (0..).map(|number| format!("case_{number}"));
            $(
                println!(stringify!($case));
                let name = names.next().unwrap();
                sql.run(&format!("CREATE DATABASE {name}")).await;
                Box::pin($case(&postgres.url.replace("/postgres?", &format!("/{name}?")))).await;
            )+
        }
    };
}

#[cfg(feature = "cli")]
mod commands;
mod keeping;
mod obstacles;
mod protection;
mod rights;
mod undelete;

use std::collections::BTreeMap;

use crdlite::Limits;

use super::*;

const TRASH: &str = "/crdlite/v1/trash";
const UNDELETE: &str = "/crdlite/v1/undelete";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const TEAM: &str = "/api/v1/namespaces/team";
const TEAM_WIDGETS: &str = "/apis/example.com/v1/namespaces/team/widgets";
const TEAM_MAPS: &str = "/api/v1/namespaces/team/configmaps";
const DAY: u64 = 86_400;

/// The server of `start`, with a trash and the namespace `team`.
async fn start_on(database: &str) -> Api {
    start_within(database, Limits::default()).await
}

async fn start_within(database: &str, limits: Limits) -> Api {
    let settings =
        TestServer::builder().configure(|server| server.database(database).limits(limits));
    let api = start_with(settings).await;
    api.make(NAMESPACES, "team", json!({})).await;
    api
}

impl Client {
    /// Newest first.
    pub(super) async fn deletions(&self) -> Vec<Value> {
        list_of(&self.get(TRASH).await.ok()["items"]).to_vec()
    }

    pub(super) async fn last_deletion(&self) -> i64 {
        self.deletions().await[0]["id"].as_i64().unwrap()
    }

    /// The name and the change of each object of a deletion, sorted.
    async fn trashed(&self, id: i64) -> Vec<String> {
        let contents = self.get(&format!("{TRASH}/{id}")).await.ok();
        let describe = |item: &Value| {
            let [name, change] = [&item["object"]["name"], &item["change"]];
            format!("{} {}", name.as_str().unwrap(), change.as_str().unwrap())
        };
        let mut items = Vec::from_iter(list_of(&contents["items"]).iter().map(describe));
        items.sort();
        items
    }

    async fn try_undelete(&self, id: i64) -> Answer {
        self.post(UNDELETE, json!({"ids": [id]})).await
    }

    /// Every object as it is stored, but for its `resourceVersion`, by uid.
    async fn everything(&self) -> BTreeMap<String, Value> {
        let export = self.get("/crdlite/v1/export").await.ok();
        let read = |line: &str| {
            let mut object: Value = serde_json::from_str(line).unwrap();
            object["metadata"]["resourceVersion"].take();
            (object["metadata"]["uid"].to_string(), object)
        };
        export.as_str().unwrap().lines().map(read).collect()
    }
}

impl Api {
    /// A DELETE with all that it sets off. Gives the id of its deletion.
    async fn trash(&self, path: &str) -> i64 {
        self.remove(path).await;
        self.last_deletion().await
    }

    /// An undelete that must succeed, with all that it sets off.
    async fn undelete(&self, id: i64) -> Value {
        self.undelete_with(json!({"ids": [id]})).await
    }

    async fn undelete_with(&self, request: Value) -> Value {
        let answer = self.post(UNDELETE, request).await.ok();
        self.server.settle().await.unwrap();
        answer
    }
}

#[track_caller]
fn assert_refused(answer: &Answer, code: u16, words: &[&str]) {
    let message = answer.body["message"].as_str().unwrap_or_default();
    assert_eq!(answer.code, code, "{answer:?}");
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}
