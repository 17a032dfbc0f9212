//! Round trips: what an object would lose if a client read it in another version and wrote it back.

use serde_json::Value;

use super::Migrator;
use super::batch::{Outcome, off_runtime};
use crate::meta::{ApiError, Lookup};
use crate::patch::difference;
use crate::registry::{Endpoint, ResourceType};
use crate::schema::conversion::Kept;

/// How a trip went wrong.
pub(super) enum Mishap {
    Failed(String),
    /// A field that came back different, or not at all.
    Changed(String),
}

impl Migrator<'_> {
    /// Sends objects, each in any of the CRD's versions, to `through` and back. Gives the mishaps of each.
    pub(super) async fn round_trips(
        &self,
        crd: &Endpoint,
        objects: &[&Value],
        through: &ResourceType,
    ) -> Result<Vec<Vec<Mishap>>, ApiError> {
        let mut mishaps: Vec<Vec<Mishap>> = objects.iter().map(|_| Vec::new()).collect();
        let homes = crd.versions.all.iter();
        for home in homes.filter(|home| home.version != through.version) {
            let is_home = |index: &usize| objects[*index]["apiVersion"] == home.api_version;
            let places: Vec<usize> = (0..objects.len()).filter(is_home).collect();
            if places.is_empty() {
                continue;
            }
            let originals: Vec<Value> = places.iter().map(|at| objects[*at].clone()).collect();
            let sent = originals.iter().cloned().map(Ok).collect();
            let seen = self.convert_and_prune(crd, sent, through).await?;
            let returned = self.convert_and_prune(crd, seen, home).await?;
            let strategy = home.strategy.clone();
            let compare = move |(mut original, returned): (Value, Outcome)| match returned {
                Err(why) => vec![Mishap::Failed(why)],
                Ok(mut returned) => {
                    strategy.apply_defaults(&mut returned);
                    Kept::take(&mut original);
                    Kept::take(&mut returned);
                    let differences = difference::between(&original, &returned).into_iter();
                    differences.map(|one| Mishap::Changed(one.path)).collect()
                }
            };
            let pairs = originals.into_iter().zip(returned);
            let found: Vec<_> = off_runtime(move || pairs.map(compare).collect()).await?;
            for (place, own) in places.into_iter().zip(found) {
                mishaps[place] = own;
            }
        }
        Ok(mishaps)
    }

    async fn convert_and_prune(
        &self,
        crd: &Endpoint,
        objects: Vec<Outcome>,
        to: &ResourceType,
    ) -> Result<Vec<Outcome>, ApiError> {
        let converted = self.convert_each(crd, objects, to).await?;
        let crd = crd.clone();
        let prune = move |outcome: Outcome| {
            let mut object = outcome?;
            if let Some(version) = crd.sibling(object.text("apiVersion")) {
                version.strategy.normalize(&version.schema, &mut object)?;
            }
            Ok(object)
        };
        off_runtime(move || converted.into_iter().map(prune).collect()).await
    }
}
