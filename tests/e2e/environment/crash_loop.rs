//! Kills and restarts the operator after each of its writes.

use super::TestEnvironment;
use futures::future::{BoxFuture, FutureExt, pending, select_all};

const MAX_KILL_COUNT: usize = 300;

/// Returns a future that resolves when the operator's next write to one system has been applied.
pub type WriteDetector = Box<dyn Fn(&TestEnvironment) -> BoxFuture<'static, ()>>;

/// The default kills nothing.
#[derive(Default)]
pub struct CrashLoop {
    detectors: Vec<WriteDetector>,
    /// One for each detector.
    next_writes: Vec<BoxFuture<'static, ()>>,
    pub kill_count: usize,
}

impl CrashLoop {
    /// The operator renews a stored request after half of this window. If a restart took longer than that, every
    /// process would be killed at the renewal, before it could call AWS.
    pub const OPERATOR_FLAG: &str = "--consistency-window=20s";

    /// Detects the writes to AWS and to the management cluster, and withholds their responses from the operator.
    pub fn start(env: &TestEnvironment) -> Self {
        Self::default()
            .with_detector(env, Box::new(|env| env.aws.block_after_mutation(1).boxed()))
            .with_detector(env, Box::new(|env| env.proxy.block_after_write(1).boxed()))
    }

    pub fn with_detector(mut self, env: &TestEnvironment, detector: WriteDetector) -> Self {
        self.next_writes.push(detector(env));
        self.detectors.push(detector);
        self
    }

    pub async fn run_until<T>(&mut self, env: &mut TestEnvironment, wait: impl AsyncFn(&TestEnvironment) -> T) -> T {
        loop {
            let mut never = pending().boxed();
            let index = tokio::select! {
                biased;
                ((), index, _) = select_all(self.next_writes.iter_mut().chain([&mut never])) => index,
                result = wait(env) => return result,
            };
            env.operator.kill();
            self.kill_count += 1;
            assert!(
                self.kill_count < MAX_KILL_COUNT,
                "no progress after {MAX_KILL_COUNT} kills; last Kubernetes write: {:?}",
                env.proxy.list_writes().last()
            );
            self.next_writes[index] = self.detectors[index](env);
            env.operator.restart().await.unwrap();
        }
    }

    /// Leaves a running operator whose Kubernetes writes are answered.
    pub async fn stop(self, env: &mut TestEnvironment) {
        env.operator.kill();
        drop(env.proxy.block_after_write(usize::MAX / 2));
        env.operator.restart().await.unwrap();
    }
}
