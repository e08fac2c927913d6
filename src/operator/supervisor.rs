//! Supervises the tasks that must run as long as the process does.

use futures::FutureExt;
use std::{panic::AssertUnwindSafe, sync::Arc};
use tokio::sync::SetOnce;

/// Records the first task that ends. Clones share that record.
#[derive(Clone, Default)]
pub struct Supervisor {
    failure: Arc<SetOnce<String>>,
}

impl Supervisor {
    /// Spawns `task`. Its end is a failure, whether it returns or panics.
    pub fn spawn(&self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_fallible(name, task.map(anyhow::Ok));
    }

    pub fn spawn_fallible<E: std::fmt::Display>(
        &self,
        name: impl Into<String>,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        let (name, failure) = (name.into(), self.failure.clone());
        tokio::spawn(async move {
            let message = match AssertUnwindSafe(task).catch_unwind().await {
                Ok(Ok(())) => format!("task {name:?} exited"),
                Ok(Err(error)) => format!("task {name:?} failed: {error}"),
                Err(_panic) => format!("task {name:?} panicked"),
            };
            failure.set(message).ok();
        });
    }

    pub fn get_failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub async fn wait_for_failure(&self) -> &str {
        self.failure.wait().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn return_error_and_panic_are_failures() {
        let [returning, failing, panicking] = std::array::from_fn(|_| Supervisor::default());
        returning.spawn("idle", std::future::pending());
        assert_eq!(returning.get_failure(), None);

        returning.spawn("watch", async {});
        failing.spawn_fallible("server", async { Err("socket closed") });
        panicking.spawn("watch", async { panic!("bug") });
        assert_eq!(returning.wait_for_failure().await, r#"task "watch" exited"#);
        assert_eq!(failing.wait_for_failure().await, r#"task "server" failed: socket closed"#);
        assert_eq!(panicking.wait_for_failure().await, r#"task "watch" panicked"#);
    }
}
