//! Undeletes, purges and expiry in a random history. Each begins and ends in a settled state.

use std::time::Duration;

use crdlite::Limits;
use crdlite::testing::TestServerBuilder;
use serde_json::{Value, json};

use super::Run;
use super::rules::ensure;
use super::world::*;
use crate::deletion::{instance, list_of};

/// Short enough for deletions to expire in the course of a history.
const TRASH_SECONDS: u16 = 400;
const UNRELATED: &str = "/api/v1/namespaces/default/configmaps";

pub fn with_trash(settings: TestServerBuilder) -> TestServerBuilder {
    let mut limits = Limits::default();
    limits.trash_age = Duration::from_secs(TRASH_SECONDS.into());
    settings.configure(|server| server.limits(limits))
}

fn without_version(object: &Value) -> Value {
    let mut object = object.clone();
    object["metadata"]["resourceVersion"].take();
    object
}

fn is_alive_in(world: &World, object: &Value) -> bool {
    same(world, object).is_some_and(|found| !is_terminating(found))
}

impl Run {
    async fn deletion_ids(&self) -> Vec<i64> {
        let deletions = self.api.deletions().await;
        deletions
            .iter()
            .map(|entry| entry["id"].as_i64().unwrap())
            .collect()
    }

    /// The rules of a change do not hold across an undelete, so the next checks start from its result.
    async fn start_afresh(&mut self) {
        self.world = self.observe().await;
        self.burst = Default::default();
        self.verify().await;
    }

    async fn undelete(&mut self, request: Value) -> crate::support::Answer {
        let answer = self.api.post("/crdlite/v1/undelete", request.clone()).await;
        self.history.push(format!(
            "undelete {request} -> {} {}",
            answer.code, answer.body
        ));
        answer
    }

    /// Undoes or purges any deletion, whatever has happened since.
    pub async fn use_trash(&mut self) {
        let ids = self.deletion_ids().await;
        let Some(&id) = self.random.choice(&ids[..ids.len().min(6)]) else {
            return;
        };
        let mut restored = None;
        if self.random.u8(..4) == 0 {
            self.history.push(format!("purge {id}"));
            self.api
                .delete(&format!("/crdlite/v1/trash/{id}"))
                .await
                .ok();
            let is_listed = self.deletion_ids().await.contains(&id);
            self.check("the trash", ensure(!is_listed, "keeps what was purged"));
        } else {
            let request = json!({"ids": [id], "skipExisting": self.random.bool()});
            let answer = self.undelete(request).await;
            self.check(
                "an undelete",
                ensure([200, 409].contains(&answer.code), "failed"),
            );
            let counts = answer.body["objects"].as_object();
            restored = counts.map(|counts| counts.values().filter_map(Value::as_u64).sum::<u64>());
        }
        let after = self.observe().await;
        match restored {
            None => self.check(
                "the server",
                ensure(after == self.world, "changed for nothing"),
            ),
            Some(promised) => {
                for (path, old) in &self.world {
                    let stays = is_terminating(old) || is_alive_in(&after, old);
                    self.check(path, ensure(stays, "went because of an undelete"));
                }
                let is_back = |new: &&Value| !is_terminating(new) && !is_alive_in(&self.world, new);
                let back = after.values().filter(is_back).count() as u64;
                let fault = format!("brought back {back} objects and not {promised}");
                self.check("an undelete", ensure(back == promised, &fault));
            }
        }
        self.start_afresh().await;
    }

    /// Deletes something, lets the deletion go some way among unrelated writes, and undoes it. Nothing may be
    /// terminating before. Gives how many objects it changed.
    pub async fn delete_and_undo(&mut self) -> usize {
        let wants_container = self.random.u8(..3) == 0;
        let is_owner = |object: &Value| {
            let mut all = self.world.values().flat_map(references);
            all.any(|reference| reference["uid"] == text(object, "uid"))
        };
        let is_fit = |object: &&Value| {
            if wants_container {
                is_container(object)
            } else {
                is_owner(object)
            }
        };
        let targets = Vec::from_iter(self.world.values().filter(is_fit).cloned());
        let Some(target) = self.random.choice(targets) else {
            return 0;
        };
        let mut expected = self.world.clone();
        let earlier = self.deletion_ids().await;
        self.delete(&target).await;
        self.verify().await;
        for _ in 0..self.random.usize(..8) {
            match self.random.u8(..8) {
                0..3 => _ = self.finalize_one().await,
                3 => self.pass(40).await,
                4 => self.api.restart().await,
                5 => self.api.server.compact().await.unwrap(),
                _ => self.write_unrelated(&mut expected).await,
            }
            self.burst.steps += 2;
            self.verify().await;
        }
        let changed = expected
            .iter()
            .filter(|(path, old)| self.world.get(*path) != Some(old));
        let changed = changed.count();
        let mut ids = self.deletion_ids().await;
        ids.retain(|id| !earlier.contains(id));
        self.check(
            "one DELETE",
            ensure(ids.len() == 1, "did not make one deletion"),
        );
        let answer = self.undelete(json!({"ids": ids})).await;
        self.check("an undelete", ensure(answer.code == 200, "was refused"));
        self.start_afresh().await;
        for path in expected.keys().chain(self.world.keys()) {
            let [old, new] =
                [&expected, &self.world].map(|world| world.get(path).map(without_version));
            let fault = format!("was {}\nand is {}", json!(old), json!(new));
            self.check(path, ensure(old == new, &fault));
        }
        let is_empty = self
            .deletion_ids()
            .await
            .iter()
            .all(|id| earlier.contains(id));
        self.check("the trash", ensure(is_empty, "has more after the undelete"));
        changed
    }

    /// Creates an object outside the model, and labels one that the deletion has not touched.
    async fn write_unrelated(&mut self, expected: &mut World) {
        let name = format!("unrelated-{}", self.random.u64(..));
        self.api
            .post(UNRELATED, instance(UNRELATED, &name, json!({})))
            .await
            .ok();
        let is_untouched = |object: &Value| expected.get(&path_of(object)) == Some(object);
        if let Some(object) = self.pick(is_untouched) {
            self.patch(&object, json!({"labels": {"last": name}})).await;
            let path = path_of(&object);
            expected.insert(path.clone(), self.world[&path].clone());
        }
    }

    /// Nothing may be terminating.
    pub async fn expire_trash(&mut self) {
        self.pass(TRASH_SECONDS).await;
        let listed = self.api.get("/crdlite/v1/trash").await.ok();
        let fault = format!("outlives its age: {listed}");
        self.check(
            "the trash",
            ensure(list_of(&listed["items"]).is_empty(), &fault),
        );
    }
}
