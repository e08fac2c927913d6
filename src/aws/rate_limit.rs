//! A token bucket for each account, region and service, in which requests for edits have priority.
//!
//! Other clients share AWS's limits, so a throttled request halves its bucket's rate, which then recovers linearly.

use super::error::is_throttling_response;
use aws_sdk_eks::{
    config::{ConfigBag, Intercept, RuntimeComponents, interceptors::FinalizerInterceptorContextRef},
    error::BoxError,
};
use parking_lot::Mutex;
use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RequestClass {
    /// A request that applies a user's change.
    Edit,
    Background,
}

/// The priority of one reconcile's requests. The default is the background priority.
#[derive(Clone, Default)]
pub struct Priority {
    escalation: CancellationToken,
    slow_response: CancellationToken,
}

impl Priority {
    pub fn high() -> Self {
        let escalation = CancellationToken::new();
        escalation.cancel();
        Self::from(escalation)
    }

    /// `slow_response` is cancelled once a request has waited for its response for longer than usual.
    pub fn with_slow_response_signal(self, slow_response: CancellationToken) -> Self {
        Self { slow_response, ..self }
    }

    /// Runs beside a request, and never returns.
    pub(super) async fn signal_slow_response(&self) -> Infallible {
        sleep(SLOW_RESPONSE_TIME).await;
        self.slow_response.cancel();
        std::future::pending().await
    }
}

/// The priority becomes high when the token is cancelled, also for requests that are already waiting.
impl From<CancellationToken> for Priority {
    fn from(escalation: CancellationToken) -> Self {
        Self { escalation, ..Self::default() }
    }
}

/// Account, region and service.
pub(super) type BucketKey = (String, String, &'static str);

const SLOW_RESPONSE_TIME: Duration = Duration::from_millis(250);
/// A full bucket has the tokens of this duration, like EC2's own bucket for reads (ER-5).
const BURST: Duration = Duration::from_secs(5);
/// The part of a bucket that only edits may use. Background requests wait until it is refilled.
const EDIT_RESERVE: Duration = Duration::from_secs(1);
/// The rate is halved at most once in this interval, since concurrent requests are throttled together.
const SLOWDOWN_INTERVAL: Duration = Duration::from_secs(1);
const MIN_RATE_FRACTION: f64 = 0.125;
/// The time in which the rate would recover from zero to the configured rate.
const RECOVERY_TIME: Duration = Duration::from_secs(20);

pub(super) struct RateLimiter {
    /// The interval at which a bucket gains one token at the configured rate.
    interval: Duration,
    buckets: Mutex<HashMap<BucketKey, Arc<TokenBucket>>>,
}

#[derive(Debug)]
struct TokenBucket {
    state: Mutex<BucketState>,
    /// One per class, so that its requests are served in order of arrival.
    queues: [tokio::sync::Mutex<()>; 2],
}

#[derive(Debug)]
struct BucketState {
    full_at: Instant,
    /// When the rate was last lowered, and to what fraction of the configured rate.
    slowdown: Option<(Instant, f64)>,
}

impl RateLimiter {
    pub fn new(rate: u32) -> Self {
        Self { interval: Duration::from_secs(1) / rate.max(1), buckets: Mutex::default() }
    }

    fn get_bucket(&self, key: &BucketKey) -> Arc<TokenBucket> {
        self.buckets.lock().entry(key.clone()).or_insert_with(|| Arc::new(TokenBucket::new(Instant::now()))).clone()
    }

    pub fn create_interceptor(&self, key: &BucketKey) -> ThrottlingInterceptor {
        ThrottlingInterceptor(self.get_bucket(key))
    }

    pub async fn wait_for_token(&self, key: &BucketKey, priority: &Priority) {
        let bucket = self.get_bucket(key);
        let wait_in_queue = async |class: RequestClass| {
            let _queue_guard = bucket.queues[class as usize].lock().await;
            while let Err(delay) = bucket.try_take(self.interval, class, Instant::now()) {
                sleep(delay).await;
            }
        };
        if priority.escalation.run_until_cancelled(wait_in_queue(RequestClass::Background)).await.is_none() {
            wait_in_queue(RequestClass::Edit).await;
        }
    }
}

impl TokenBucket {
    fn new(now: Instant) -> Self {
        Self { state: Mutex::new(BucketState { full_at: now, slowdown: None }), queues: Default::default() }
    }

    /// Takes one token, or returns the delay until one may be available.
    fn try_take(&self, interval: Duration, class: RequestClass, now: Instant) -> Result<(), Duration> {
        let allowance = if class == RequestClass::Edit { BURST } else { BURST - EDIT_RESERVE };
        let mut state = self.state.lock();
        // The reserve must hold at least one token.
        let interval = interval.div_f64(state.compute_rate_fraction(now)).min(EDIT_RESERVE);
        let refill_time = state.full_at.saturating_duration_since(now) + interval;
        if refill_time > allowance {
            return Err(refill_time - allowance);
        }
        state.full_at = now + refill_time;
        Ok(())
    }

    /// Halves the rate, and discards the tokens outside the edit reserve.
    fn record_throttling(&self, now: Instant) {
        let mut state = self.state.lock();
        if state.slowdown.is_some_and(|(since, _)| now.saturating_duration_since(since) < SLOWDOWN_INTERVAL) {
            return;
        }
        let rate_fraction = (state.compute_rate_fraction(now) / 2.0).max(MIN_RATE_FRACTION);
        tracing::info!(rate_fraction, "AWS throttled a request, so the request rate is lowered");
        state.slowdown = Some((now, rate_fraction));
        state.full_at = state.full_at.max(now + (BURST - EDIT_RESERVE));
    }
}

impl BucketState {
    fn compute_rate_fraction(&self, now: Instant) -> f64 {
        let Some((since, fraction)) = self.slowdown else { return 1.0 };
        (fraction + now.saturating_duration_since(since).div_duration_f64(RECOVERY_TIME)).min(1.0)
    }
}

/// Reports each throttled attempt to a bucket, including those that the SDK's retries hide from the caller. The SDK's
/// own adaptive mode is not used, because it shares one limiter between accounts.
#[derive(Debug)]
pub(super) struct ThrottlingInterceptor(Arc<TokenBucket>);

impl Intercept for ThrottlingInterceptor {
    fn name(&self) -> &'static str {
        "ThrottlingInterceptor"
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if context.response().is_some_and(is_throttling_response) {
            self.0.record_throttling(Instant::now());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[test]
    fn background_requests_do_not_use_the_edit_reserve() {
        let (start, interval) = (Instant::now(), Duration::from_millis(50));
        let bucket = TokenBucket::new(start);
        let drain = |class, now| std::iter::from_fn(|| bucket.try_take(interval, class, now).ok()).count();
        assert_eq!(drain(RequestClass::Background, start), 80);
        assert_eq!(drain(RequestClass::Edit, start), 20);
        assert_eq!(bucket.try_take(interval, RequestClass::Edit, start), Err(interval));

        let later = start + Duration::from_secs(1);
        assert_eq!(drain(RequestClass::Background, later), 0);
        assert_eq!(drain(RequestClass::Edit, later), 20);
        assert_eq!(drain(RequestClass::Background, later + Duration::from_secs(2)), 20);
    }

    #[test]
    fn throttling_halves_the_rate_down_to_a_floor_until_it_recovers() {
        let (start, interval) = (Instant::now(), Duration::from_millis(50));
        let bucket = TokenBucket::new(start);
        let drain = |class, now| std::iter::from_fn(|| bucket.try_take(interval, class, now).ok()).count();
        bucket.record_throttling(start);
        bucket.record_throttling(start);
        assert_eq!((drain(RequestClass::Background, start), drain(RequestClass::Edit, start)), (0, 10));

        let last_throttling = start + Duration::from_secs(10);
        (1..=10).for_each(|seconds| bucket.record_throttling(start + Duration::from_secs(seconds)));
        assert_eq!(bucket.try_take(interval, RequestClass::Background, last_throttling), Err(interval * 8));
        assert_eq!(drain(RequestClass::Background, last_throttling + RECOVERY_TIME), 80);
    }

    #[tokio::test]
    async fn waiting_request_proceeds_when_its_priority_is_raised() {
        let escalation = CancellationToken::new();
        let (limiter, key, priority) = (RateLimiter::new(1), BucketKey::default(), Priority::from(escalation.clone()));
        while limiter.wait_for_token(&key, &priority).now_or_never().is_some() {}
        let mut queued = std::pin::pin!(limiter.wait_for_token(&key, &priority));
        assert_eq!(queued.as_mut().now_or_never(), None);
        escalation.cancel();
        assert_eq!(queued.now_or_never(), Some(()));
    }
}
