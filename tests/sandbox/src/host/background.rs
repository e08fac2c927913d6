use std::thread;

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};

/// A tokio runtime on a dedicated thread, for tasks that outlive the runtime of the test that spawned them.
pub struct BackgroundRuntime(Option<Runtime>);

impl BackgroundRuntime {
    pub fn start(name: &str) -> Result<Self> {
        Ok(Self(Some(Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build()?)))
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime().spawn(task);
    }

    /// Unlike `Runtime::block_on`, this may be called from inside another runtime.
    pub fn block_on<T: Send>(&self, task: impl Future<Output = T> + Send) -> T {
        thread::scope(|scope| scope.spawn(|| self.runtime().block_on(task)).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn runtime(&self) -> &Runtime {
        self.0.as_ref().expect("the runtime is taken only on drop")
    }
}

impl Drop for BackgroundRuntime {
    fn drop(&mut self) {
        // Dropping a `Runtime` blocks, which panics inside another runtime.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
