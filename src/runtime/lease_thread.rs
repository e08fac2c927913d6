//! The thread that renews the Lease, so that no reconcile or admission request can delay a renewal.

use super::Lease;
use std::{future::pending, io, panic::resume_unwind, sync::Arc};
use tokio::{
    runtime::{Builder, Handle},
    sync::Mutex,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub struct LeaseThread(Handle);

impl LeaseThread {
    /// The thread runs until the process exits.
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name("lease".into()).spawn(move || runtime.block_on(pending::<()>()))?;
        Ok(Self(handle))
    }

    /// A client's connections belong to the runtime that opens them, so every use of the Lease's client must run here.
    pub async fn run<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> T {
        run_on(&self.0, future).await
    }

    /// Runs [`Lease::run_as_leader`] on this thread, and `lead` on the caller's runtime.
    pub async fn run_as_leader<F: Future<Output = ()> + Send + 'static>(
        &self,
        lease: Arc<Lease>,
        shutdown: CancellationToken,
        lead: impl Fn() -> F + Send + Sync + 'static,
    ) {
        let (caller, term_lock) = (Handle::current(), Arc::new(Mutex::new(())));
        let run_term = move || {
            let (caller, term_lock, work) = (caller.clone(), term_lock.clone(), lead());
            // An abort takes effect later, and the previous term's work must be dropped before the next one begins.
            let exclusive_work = async move {
                let _term = term_lock.lock().await;
                work.await;
            };
            async move { run_on(&caller, exclusive_work).await }
        };
        self.run(async move { lease.run_as_leader(&shutdown, run_term).await }).await;
    }
}

/// Dropping the returned future aborts the task, and the task's panic becomes the caller's.
async fn run_on<T: Send + 'static>(runtime: &Handle, future: impl Future<Output = T> + Send + 'static) -> T {
    match AbortOnDropHandle::new(runtime.spawn(future)).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, so the process is about to exit.
        Err(Err(_cancelled)) => pending().await,
    }
}
