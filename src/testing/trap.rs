//! Stops one chosen write on its way in, so that an exploration can decide what becomes of it.

use tokio::sync::oneshot;

use super::Request;

pub(super) struct Trap {
    pub verb: String,
    /// As `Request::full_resource` gives it.
    pub resource: String,
    /// How many such requests pass first.
    pub skip: usize,
    pub sprung: oneshot::Sender<Caught>,
}

/// If this is dropped, the write is neither carried out nor answered.
pub(super) struct Caught {
    pub request: Request,
    pub verdict: oneshot::Sender<Verdict>,
}

pub(super) enum Verdict {
    Proceed,
    /// The write is not carried out.
    Conflict,
    /// The write is carried out, and refused as if another had come first.
    CommitAndConflict,
    /// The write is carried out, and the sender is given a guard. The connection breaks when that is dropped.
    CommitAndBreak(oneshot::Sender<oneshot::Sender<()>>),
}

impl Trap {
    /// If this is the request that the trap in `slot` is for, springs it and gives the verdict to come.
    pub(super) fn spring(
        slot: &mut Option<Self>,
        request: &Request,
    ) -> Option<oneshot::Receiver<Verdict>> {
        let trap = slot.as_mut()?;
        if trap.verb != request.verb
            || trap.resource != request.full_resource()
            || request.is_dry_run()
        {
            return None;
        }
        if trap.skip > 0 {
            trap.skip -= 1;
            return None;
        }
        let (verdict, decided) = oneshot::channel();
        let request = request.clone();
        slot.take()?.sprung.send(Caught { request, verdict }).ok()?;
        Some(decided)
    }
}
