//! Ending watches, and holding their events back.

use std::sync::Arc;

use axum::body::Body;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Request;
use super::activity::Activity;

#[derive(PartialEq)]
struct Hold {
    user: String,
    /// All, if there is none.
    resource: Option<String>,
}

impl Hold {
    fn covers(&self, watch: &Request) -> bool {
        let resource = self.resource.as_deref();
        watch.is_from(&self.user) && resource.is_none_or(|resource| watch.is_for(resource))
    }
}

#[derive(Default)]
pub(super) struct Watches {
    /// Ends the watches that are open now.
    end: Mutex<CancellationToken>,
    holds: watch::Sender<Vec<Hold>>,
}

impl Watches {
    pub(super) fn drop_all(&self) {
        std::mem::take(&mut *self.end.lock()).cancel();
    }

    pub(super) fn hold(&self, user: &str, resource: Option<&str>) {
        let hold = Hold {
            user: user.to_owned(),
            resource: resource.map(str::to_owned),
        };
        self.holds.send_modify(|holds| {
            holds.retain(|other| *other != hold);
            holds.push(hold);
        });
    }

    pub(super) fn release_all(&self) {
        self.holds.send_modify(Vec::clear);
    }

    /// Call this as the request arrives, so that a `drop_all` from then on ends it. The result wraps its events.
    pub(super) fn admit(
        &self,
        request: Request,
        activity: Option<Arc<Activity>>,
    ) -> impl FnOnce(Body) -> Body + Send + use<> {
        let ended = self.end.lock().clone().cancelled_owned();
        let holds = self.holds.subscribe();
        let request = Arc::new(request);
        move |events| {
            let resource = request.group_resource();
            // While one chunk waits here, the later events wait in the store.
            let events = events.into_data_stream().then(move |chunk| {
                let mut holds = holds.clone();
                let request = request.clone();
                async move {
                    let is_free = |all: &Vec<Hold>| !all.iter().any(|hold| hold.covers(&request));
                    drop(holds.wait_for(is_free).await);
                    chunk
                }
            });
            let events = Box::pin(events.take_until(ended));
            match activity {
                Some(activity) => Body::from_stream(activity.follow(resource, events)),
                None => Body::from_stream(events),
            }
        }
    }
}
