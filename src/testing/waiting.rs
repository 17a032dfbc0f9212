//! Waiting for an operator: until an object is as wanted, until it rests, and whether it then stays at rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use super::Harness;
use super::activity::Activity;
use super::spelling::{parse_target, resolve};
use super::timeline::{Change, SHOWN_CHANGES, is_noise, last_changes};
use crate::Error;
use crate::admin::Name;
use crate::cel::{CompileError, Machine, Program, Type, Val};
use crate::meta::{ApiError, ObjectKey};
use crate::registry::Registry;
use crate::store::{Actor, Cursor, Range, StoreError, Stored, Transaction};

/// How often a user's activity is looked at.
pub(super) const TICK: Duration = Duration::from_millis(4);
/// How many of the changes that follow the touches are searched for the user's.
const SEARCHED_CHANGES: usize = 1000;

/// An expression in CEL over `self`, and why it did not hold when it was last tried.
struct Condition {
    program: Program,
    obstacle: String,
}

impl Condition {
    fn compile(source: &str) -> Result<Self, Error> {
        let variables = [("self", Type::Dyn), ("object", Type::Dyn)];
        // A field on its own, such as `self.status.ready`, has no type until it is read.
        let compiled = Program::compile(source, &variables, &Type::Dyn)
            .or_else(|_| Program::compile(source, &variables, &Type::Bool));
        let program = compiled.map_err(|error| {
            let why = match error {
                CompileError::Source(why) | CompileError::Constant(why) => why,
                CompileError::ResultType(found) => format!("its type is {found}, not bool"),
            };
            Error::Settings(format!("the condition is invalid: {why}"))
        })?;
        let obstacle = "it was never tried".to_owned();
        Ok(Self { program, obstacle })
    }

    /// The object, if the condition holds of it. A field that is missing may still come.
    fn try_on(&mut self, stored: Option<&Stored>) -> Result<Option<Value>, StoreError> {
        let Some(stored) = stored else {
            self.obstacle = "the object does not exist".to_owned();
            return Ok(None);
        };
        let object = stored.document.to_value()?;
        let outcome = {
            let variables = [Val::of(&object, None), Val::of(&object, None)];
            match Machine::default().run(&self.program, &variables) {
                Ok(Val::Bool(true)) => Ok(()),
                Ok(Val::Bool(false)) => Err("it is false".to_owned()),
                Ok(_) => Err("its value is not a bool".to_owned()),
                Err(why) => Err(why.to_string()),
            }
        };
        let holds = outcome.map_err(|why| self.obstacle = why).is_ok();
        Ok(holds.then_some(object))
    }

    /// Tries the present version, and then every later one.
    async fn follow(&mut self, registry: &Registry, key: &ObjectKey) -> Result<Value, StoreError> {
        let store = &registry.store;
        let mut changes = store.subscribe(&key.resource, store.revision());
        let present = store.get(key).await?;
        if let Some(object) = self.try_on(present.as_ref())? {
            return Ok(object);
        }
        loop {
            let events = changes.poll().await?;
            for event in events.iter().filter(|event| event.key == *key) {
                if let Some(object) = self.try_on(event.new.as_ref())? {
                    return Ok(object);
                }
            }
            if events.is_empty() {
                changes.changed().await;
            }
        }
    }
}

impl Harness {
    pub(super) async fn wait_for(
        &self,
        target: &str,
        namespace: &str,
        source: &str,
        timeout: Duration,
    ) -> Result<Value, Error> {
        let wanted = parse_target(target, namespace)?;
        let mut condition = Condition::compile(source)?;
        let waiting = self.until_it_holds(&wanted, &mut condition);
        if let Ok(outcome) = tokio::time::timeout(timeout, waiting).await {
            return outcome;
        }
        // So that a condition which holds already never times out.
        let registry = self.registry().await?;
        let obstacle = match resolve(&registry, &wanted).await {
            Ok(key) => {
                let last = registry.store.get(&key).await;
                let tried = last.and_then(|last| condition.try_on(last.as_ref()));
                if let Some(object) = tried.map_err(Error::database)? {
                    return Ok(object);
                }
                condition.obstacle
            }
            Err(unknown) => unknown.to_string(),
        };
        let problem = format!("`{source}` does not hold of {target} after {timeout:?}: {obstacle}");
        Err(self.timeout(problem).await)
    }

    async fn until_it_holds(
        &self,
        wanted: &Name,
        condition: &mut Condition,
    ) -> Result<Value, Error> {
        loop {
            let (registry, stopping) = {
                let server = self.server().await?;
                (server.registry.clone(), server.stopping())
            };
            let next = registry.store.revision() + 1;
            // The operator may have yet to define the type.
            let Ok(key) = resolve(&registry, wanted).await else {
                stopping
                    .run_until_cancelled(registry.store.reach(next))
                    .await;
                continue;
            };
            match stopping
                .run_until_cancelled(condition.follow(&registry, &key))
                .await
            {
                None | Some(Err(StoreError::Expired { .. })) => {}
                Some(outcome) => return outcome.map_err(Error::database),
            }
        }
    }

    pub(super) async fn wait_idle(
        &self,
        user: &str,
        quiet: Duration,
        timeout: Duration,
    ) -> Result<Arc<Activity>, Error> {
        // The window itself does not count, so that an idle user never times out.
        let limit = timeout.saturating_add(quiet).saturating_add(4 * TICK);
        if let Ok(outcome) = tokio::time::timeout(limit, self.until_idle(user, quiet)).await {
            return outcome;
        }
        let users = &self.interceptor.users;
        let problem = match users.find(user) {
            Some(_) => format!("{user} has not been quiet for {quiet:?} within {timeout:?}"),
            None => users.unknown(user),
        };
        Err(self.timeout(problem).await)
    }

    async fn until_idle(&self, user: &str, quiet: Duration) -> Result<Arc<Activity>, Error> {
        let began = Instant::now();
        let is_idle = |activity: &Activity| activity.quiet_for().min(began.elapsed()) > quiet;
        loop {
            let activity = self.interceptor.users.find(user);
            if let Some(activity) = activity.filter(|activity| is_idle(activity)) {
                // The server's own controllers may have news for it yet.
                self.settle().await?;
                if is_idle(&activity) {
                    return Ok(activity);
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }

    pub(super) async fn assert_converged(
        &self,
        user: &str,
        quiet: Duration,
        timeout: Duration,
    ) -> Result<(), Error> {
        let activity = self.wait_idle(user, quiet, timeout).await?;
        let mut types = activity.watched_types();
        types.retain(|resource| !is_noise(resource) && !resource.is_definitions());
        if types.is_empty() {
            let problem = format!("{user} has no watch open, so it would notice no touch");
            return Err(Error::Settings(problem));
        }
        // An operator that stamps the time on each pass changes nothing within one second.
        let into_second =
            Duration::from_nanos(Timestamp::now().subsec_nanosecond().unsigned_abs().into());
        if activity.quiet_for() < into_second {
            tokio::time::sleep(Duration::from_secs(1).saturating_sub(into_second)).await;
        }

        let registry = self.registry().await?;
        let store = &registry.store;
        let before = store.revision();
        for resource in &types {
            let mut cursor = Cursor::new(Range::all(resource), before);
            loop {
                let page = store.page(&mut cursor, usize::MAX).await;
                let page = page.map_err(Error::database)?;
                if page.is_empty() {
                    break;
                }
                touch(&registry, &page).await.map_err(Error::database)?;
            }
        }
        let rested = self.wait_idle(user, quiet, timeout).await;
        let mut changes = last_changes(store, before, SEARCHED_CHANGES).await?;
        changes.retain(|change| change.author == activity.user.name && change.is_visible());
        if changes.is_empty() {
            return rested.map(drop);
        }
        let shown = changes.iter().take(SHOWN_CHANGES);
        let lines: Vec<_> = shown.flat_map(Change::lines).collect();
        Err(Error::Assertion(format!(
            "{user} has not converged. Nothing had changed, and it wrote:\n{}",
            lines.join("\n")
        )))
    }
}

/// Gives each object a new `resourceVersion` and changes nothing else, so that its watchers hear of it again.
pub(super) async fn touch(registry: &Registry, objects: &[Stored]) -> Result<(), ApiError> {
    let mut writes = Vec::new();
    for stored in objects {
        writes.push(Transaction::from(
            registry.editor.revision_of(stored, |_| {})?,
        ));
    }
    // One that is refused has changed meanwhile, which its watchers hear of as well.
    let actor = Actor::Controller("touch");
    registry.store.commit_each(actor, writes).await?;
    Ok(())
}
