//! The runtime and the folder that one test server owns.

use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::server::STACK_BYTES;

/// A drop must return even if the server is stuck.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Host {
    /// None once stopped.
    runtime: Option<Runtime>,
    pub handle: Handle,
    dir: TempDir,
}

impl Host {
    pub(super) fn new() -> Result<Self, Error> {
        let dir = TempDir::with_prefix("crdlite-").map_err(Error::system)?;
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("crdlite")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(Error::system)?;
        let handle = runtime.handle().clone();
        let runtime = Some(runtime);
        Ok(Self {
            runtime,
            handle,
            dir,
        })
    }

    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Runs work on the server's runtime. The result can be awaited on any executor.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let task = AbortOnDropHandle::new(self.handle.spawn(work));
        task.await.map_err(Error::system)?
    }

    /// Runs `last`, then ends every task and thread.
    pub(super) fn stop_after(&mut self, last: impl Future<Output = ()> + Send) {
        let slot = &mut self.runtime;
        let stop = || {
            if let Some(runtime) = slot.take() {
                let _ = runtime.block_on(async { tokio::time::timeout(STOP_TIMEOUT, last).await });
                runtime.shutdown_timeout(STOP_TIMEOUT);
            }
        };
        // On another thread, because the caller's may be running tasks, where tokio refuses to block.
        std::thread::scope(|scope| {
            let _ = std::thread::Builder::new()
                .spawn_scoped(scope, stop)
                .map(|thread| thread.join());
        });
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if self.runtime.is_some() {
            self.stop_after(async {});
        }
        // Left only if no thread could be started.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
