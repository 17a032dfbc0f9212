//! What ends a serving process: a signal, or the end of its parent. SIGHUP does not.

use std::io;
use std::sync::Arc;

use tokio::sync::Notify;

#[cfg(unix)]
pub(super) fn reload_on_hangup(reload: Arc<Notify>) -> io::Result<()> {
    let mut hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            reload.notify_one();
        }
    });
    Ok(())
}

#[cfg(not(unix))]
pub(super) fn reload_on_hangup(_: Arc<Notify>) -> io::Result<()> {
    Ok(())
}

/// Listens from the call on, so that a signal during start-up is an orderly stop too.
#[cfg(unix)]
pub(super) fn requested(with_parent: bool) -> io::Result<impl Future<Output = ()>> {
    use std::os::unix::process::parent_id;
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let parent = parent_id();
    // Polled, because Linux's own notice comes when the parent's thread ends, not its process.
    let orphaned = async move {
        while parent_id() == parent {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = orphaned, if with_parent => {}
        }
    })
}

#[cfg(not(unix))]
pub(super) fn requested(with_parent: bool) -> io::Result<impl Future<Output = ()>> {
    if with_parent {
        return Err(io::Error::other("--exit-with-parent needs a Unix system"));
    }
    Ok(async {
        let _ = tokio::signal::ctrl_c().await;
    })
}
