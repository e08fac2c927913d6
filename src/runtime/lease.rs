//! Leader election on a Lease. Durations are measured on the local monotonic clock, so clock skew has no effect.

use super::metrics::RuntimeMetrics;
use crate::util::json::get_non_empty;
use anyhow::Context as _;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{self, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug)]
pub struct LeaseSettings {
    pub namespace: String,
    pub name: String,
    /// The Lease that release 0.1.0 uses instead of `name`. The leader holds both, which excludes that release's too.
    pub legacy_name: Option<String>,
    /// The `holderIdentity` of this process.
    pub identity: String,
    pub timings: LeaseTimings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeaseTimings {
    /// How long other candidates wait after they last saw the Lease change.
    pub duration: Duration,
    /// How long the leader continues without a successful renewal. Must be less than `duration`.
    pub renew_deadline: Duration,
    pub renew_interval: Duration,
    /// The interval between a candidate's attempts to acquire the Lease.
    pub retry_interval: Duration,
    pub request_timeout: Duration,
}

impl LeaseTimings {
    /// Scales the other timings down if `renew_deadline` exceeds two thirds of `duration`, so that a leader always
    /// stops well before another candidate can acquire the Lease.
    pub fn fit_to_duration(self) -> Self {
        let max_deadline = self.duration * 2 / 3;
        if self.renew_deadline <= max_deadline {
            return self;
        }
        let factor = max_deadline.div_duration_f64(self.renew_deadline);
        Self {
            duration: self.duration,
            renew_deadline: max_deadline,
            renew_interval: self.renew_interval.mul_f64(factor),
            retry_interval: self.retry_interval.mul_f64(factor),
            request_timeout: self.request_timeout.mul_f64(factor),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AttemptResult {
    Held,
    HeldByOther,
    /// The request failed or timed out.
    Unknown,
}

pub struct Lease {
    api: Api<v1::Lease>,
    settings: LeaseSettings,
    metrics: RuntimeMetrics,
    held_until: Mutex<Option<Instant>>,
    /// The resource version of another holder's Lease, and when this process first saw it.
    observed: Mutex<Option<(Option<String>, Instant)>>,
    legacy: Option<Box<Lease>>,
}

impl Lease {
    pub fn new(client: Client, settings: LeaseSettings, metrics: RuntimeMetrics) -> Self {
        let legacy = settings.legacy_name.clone().map(|name| {
            // Only the holder of the main Lease writes this one. A shared identity saves a failover a second expiry.
            let identity = format!("holder-of-{}", settings.name);
            let settings = LeaseSettings { name, identity, legacy_name: None, ..settings.clone() };
            Box::new(Self::new(client.clone(), settings, metrics.clone()))
        });
        let api = Api::namespaced(client, &settings.namespace);
        Self { api, settings, metrics, held_until: Mutex::default(), observed: Mutex::default(), legacy }
    }

    pub async fn check_access(&self) -> anyhow::Result<()> {
        let LeaseSettings { namespace, name, .. } = &self.settings;
        let advice = "check the kubeconfig, --operator-namespace and the operator's RBAC";
        self.api.get_opt(name).await.with_context(|| format!("cannot read Lease {namespace}/{name}: {advice}"))?;
        Ok(())
    }

    pub fn is_held(&self) -> bool {
        self.held_until.lock().is_some_and(|deadline| Instant::now() < deadline)
            && self.legacy.as_ref().is_none_or(|legacy| legacy.is_held())
    }

    /// Runs `lead` each time this process acquires the Lease, and drops its future as soon as the Lease is lost.
    ///
    /// `lead` must return after `shutdown`. The Lease is then released.
    pub async fn run_as_leader<F: Future<Output = ()>>(&self, shutdown: &CancellationToken, lead: impl Fn() -> F) {
        match &self.legacy {
            Some(legacy) => self.run_terms(shutdown, || legacy.run_terms(shutdown, &lead)).await,
            None => self.run_terms(shutdown, lead).await,
        }
    }

    async fn run_terms<F: Future<Output = ()>>(&self, shutdown: &CancellationToken, lead: impl Fn() -> F) {
        let name = &self.settings.name;
        while shutdown.run_until_cancelled(self.wait_until_acquired()).await.is_some() {
            tracing::info!(lease = name, "acquired the Lease");
            self.metrics.leader.set(1);
            tokio::select! {
                biased;
                () = self.renew_until_lost() => tracing::warn!(lease = name, "lost the Lease: aborted all reconciles"),
                () = lead() => self.release().await,
            }
            self.metrics.leader.set(0);
        }
    }

    pub(super) async fn wait_until_acquired(&self) {
        while self.try_acquire_or_renew().await != AttemptResult::Held {
            sleep(self.settings.timings.retry_interval).await;
        }
    }

    async fn renew_until_lost(&self) {
        loop {
            let deadline = self.held_until.lock().unwrap_or_else(Instant::now);
            let renewal = async {
                sleep(self.settings.timings.renew_interval).await;
                self.try_acquire_or_renew().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(AttemptResult::Held | AttemptResult::Unknown) => {}
                Ok(AttemptResult::HeldByOther) | Err(_) => break,
            }
        }
        *self.held_until.lock() = None;
    }

    /// Clears `holderIdentity`, so that the next leader does not wait for the Lease to expire.
    pub(super) async fn release(&self) {
        *self.held_until.lock() = None;
        let LeaseSettings { name, identity, timings, .. } = &self.settings;
        let clear_holder = async {
            let mut lease = self.api.get(name).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() == Some(identity) {
                self.api.replace(name, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        if let Err(error) = run_with_timeout(timings.request_timeout, clear_holder).await {
            tracing::warn!(lease = name, %error, "cannot release the Lease");
        }
    }

    pub(super) async fn try_acquire_or_renew(&self) -> AttemptResult {
        run_with_timeout(self.settings.timings.request_timeout, self.write_lease()).await.unwrap_or_else(|error| {
            tracing::warn!(lease = self.settings.name, %error, "cannot acquire or renew the Lease");
            AttemptResult::Unknown
        })
    }

    async fn write_lease(&self) -> kube::Result<AttemptResult> {
        let LeaseSettings { name, identity, timings, .. } = &self.settings;
        let (started_at, now) = (Instant::now(), Some(MicroTime(Timestamp::now())));
        let stored = self.api.get_opt(name).await?;
        let previous = stored.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let holder = get_non_empty(&previous.holder_identity);
        let is_renewal = holder == Some(identity);
        if let Some(lease) = &stored
            && holder.is_some()
            && !is_renewal
            && !self.has_expired(lease)
        {
            return Ok(AttemptResult::HeldByOther);
        }
        let transition_count = previous.lease_transitions.unwrap_or(0);
        let spec = Some(LeaseSpec {
            holder_identity: Some(identity.clone()),
            lease_duration_seconds: timings.duration.as_millis().div_ceil(1000).try_into().ok(),
            acquire_time: if is_renewal { previous.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(if is_renewal { transition_count } else { transition_count.saturating_add(1) }),
            ..LeaseSpec::default()
        });
        // The update carries the resource version that was read, so only one of two candidates succeeds.
        match stored {
            Some(lease) => self.api.replace(name, &PostParams::default(), &v1::Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
                self.api.create(&PostParams::default(), &v1::Lease { metadata, spec }).await?
            }
        };
        *self.held_until.lock() = Some(started_at + timings.renew_deadline);
        Ok(AttemptResult::Held)
    }

    /// Whether another holder's `lease` has been unchanged for its `leaseDurationSeconds`.
    fn has_expired(&self, lease: &v1::Lease) -> bool {
        let seconds = lease.spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
        let duration = seconds.map_or(self.settings.timings.duration, Duration::from_secs);
        let version = &lease.metadata.resource_version;
        let mut observed = self.observed.lock();
        observed.take_if(|(observed_version, _)| observed_version != version);
        let (_, first_seen_at) = observed.get_or_insert_with(|| (version.clone(), Instant::now()));
        first_seen_at.elapsed() >= duration
    }
}

async fn run_with_timeout<T>(duration: Duration, request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    Ok(timeout(duration, request).await.with_context(|| format!("request timed out after {duration:?}"))??)
}
