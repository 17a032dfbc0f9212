//! The one fault of a run: catching its write, and what is then done to the operator.

use tokio::sync::oneshot;

use super::{Goal, Run};
use crate::Error;
use crate::testing::explore::trial::Disturbance;
use crate::testing::trap::{Caught, Trap, Verdict};
use crate::testing::waiting::{TICK, touch};

impl Run<'_> {
    /// Gives the write that the trap has caught, as soon as it has.
    pub(super) async fn next_tick(&mut self) -> Option<Caught> {
        let Some(trap) = &mut self.trap else {
            tokio::time::sleep(TICK).await;
            return None;
        };
        let caught = tokio::time::timeout(TICK, trap).await.ok()?;
        self.trap = None;
        caught.ok()
    }

    pub(super) fn has_lost_reply(&self) -> bool {
        use Disturbance::{CrashAfter, LostReply};
        matches!(self.goal, Goal::Match(_, trial) if matches!(trial.disturbance, CrashAfter | LostReply))
    }

    pub(super) fn set_trap(&mut self, step: usize) {
        if let Goal::Match(_, trial) = self.goal
            && trial.step == step
        {
            let (sprung, trap) = oneshot::channel();
            self.trap = Some(trap);
            *self.server.harness.interceptor.trap.lock() = Some(Trap {
                verb: trial.write.verb.clone(),
                resource: trial.write.resource.clone(),
                skip: trial.write.number - 1,
                sprung,
            });
        }
    }

    /// A verdict that cannot be sent is for a request whose client has hung up.
    pub(super) async fn disturb(
        &mut self,
        Caught { request, verdict }: Caught,
    ) -> Result<(), Error> {
        let Goal::Match(_, trial) = self.goal else {
            return Ok(());
        };
        let write = format!(
            "{} of {} {}",
            request.verb,
            request.full_resource(),
            request.name
        );
        let fault = trial.disturbance.describe(write.trim_end());
        self.fault = Some(fault.clone());
        match trial.disturbance {
            Disturbance::CrashBefore => {
                self.mark(fault);
                self.running = None;
                drop(verdict);
                self.restart_operator().await?;
            }
            Disturbance::CrashAfter | Disturbance::LostReply => {
                let (committed, guard) = oneshot::channel();
                drop(verdict.send(Verdict::CommitAndBreak(committed)));
                let guard = guard.await;
                self.mark(fault);
                if trial.disturbance == Disturbance::CrashAfter {
                    self.running = None;
                    drop(guard);
                    self.restart_operator().await?;
                }
            }
            // On a cluster, a conflict means that the name is taken, or that the object has a newer version.
            Disturbance::Conflict if request.verb == "create" => {
                self.mark(fault);
                drop(verdict.send(Verdict::CommitAndConflict));
            }
            Disturbance::Conflict => {
                self.mark(fault);
                let key = request
                    .group_resource()
                    .key(&request.namespace, &request.name);
                let stored = self
                    .registry
                    .store
                    .get(&key)
                    .await
                    .map_err(Error::database)?;
                touch(&self.registry, stored.as_slice())
                    .await
                    .map_err(Error::database)?;
                drop(verdict.send(Verdict::Conflict));
            }
            Disturbance::Stale => {
                self.mark(fault);
                let watches = &self.server.harness.interceptor.watches;
                watches.hold(&request.user, Some(request.group_resource().as_str()));
                self.is_holding = true;
                drop(verdict.send(Verdict::Proceed));
            }
        }
        Ok(())
    }
}
