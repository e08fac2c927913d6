mod lease;
mod queue;

use super::RuntimeMetrics;
use std::time::Duration;

/// Longer than any test runs.
const ONE_HOUR: Duration = Duration::from_secs(3600);
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

fn create_metrics() -> RuntimeMetrics {
    RuntimeMetrics::register(&mut Default::default())
}

async fn wait_for<T>(description: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, future).await.unwrap_or_else(|_| panic!("timed out waiting for {description}"))
}
