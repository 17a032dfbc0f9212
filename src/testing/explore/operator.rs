//! Starting and killing the operator under test.

use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::Error;
use crate::testing::Kubeconfig;

pub(crate) trait Operator: Send + Sync {
    fn start(&self, kubeconfig: &Kubeconfig) -> Result<Box<dyn Running>, Error>;
}

/// One life of an operator. Dropping it kills the operator.
pub(crate) trait Running: Send + Sync {
    /// How it has ended by itself, if it has.
    fn ending(&mut self) -> Option<String>;

    /// Whether it is known to use or to wait for a processor. On a busy machine, silence alone says little.
    fn is_computing(&self) -> bool {
        false
    }

    /// The last lines that it has printed.
    fn output(&self) -> Vec<String> {
        Vec::new()
    }
}

pub(super) struct InProcess<F>(Arc<F>);

impl<F> InProcess<F> {
    pub(super) fn new(start: F) -> Self {
        Self(Arc::new(start))
    }
}

impl<F, R> Operator for InProcess<F>
where
    F: Fn(Kubeconfig) -> R + Send + Sync + 'static,
    R: Future<Output = ()> + Send + 'static,
{
    fn start(&self, kubeconfig: &Kubeconfig) -> Result<Box<dyn Running>, Error> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("operator")
            .enable_all()
            .build()
            .map_err(Error::system)?;
        let start = self.0.clone();
        let kubeconfig = kubeconfig.clone();
        let main = runtime.spawn(async move { start(kubeconfig).await });
        let runtime = Some(runtime);
        Ok(Box::new(Tasks { runtime, main }))
    }
}

struct Tasks {
    runtime: Option<Runtime>,
    main: JoinHandle<()>,
}

impl Running for Tasks {
    fn ending(&mut self) -> Option<String> {
        self.main
            .is_finished()
            .then(|| "it returned or panicked".to_owned())
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        // On a thread that may block. No task must be left to see what becomes of the write that was caught.
        let runtime = self.runtime.take();
        let limit = std::time::Duration::from_secs(5);
        let stopping =
            std::thread::spawn(move || runtime.map(|runtime| runtime.shutdown_timeout(limit)));
        let _ = stopping.join();
    }
}
