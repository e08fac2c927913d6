//! The operator's intervals and timeouts. Each is one flag with a constant default, and one environment variable.

use crate::{
    aws::{AwsSettings, CacheSettings},
    k8s::watch::WatchSettings,
    plan::RequeueIntervals,
    runtime::{LeaseTimings, QueueSettings},
};
use anyhow::ensure;
use jiff::SignedDuration;
use std::time::Duration;

const MIN_INTERVAL: SignedDuration = SignedDuration::from_millis(10);
const MAX_DURATION: SignedDuration = SignedDuration::from_hours(24);

/// Declares `--field-name <TIME>` for each `field_name = default, variable, parser`.
macro_rules! duration_flags {
    ($($(#[$help:meta])* $field:ident = $default:literal, $variable:literal, $parser:ident;)*) => {
        #[derive(Clone, Debug, clap::Args)]
        #[command(next_help_heading = "Intervals and timeouts")]
        pub struct Intervals {$(
            $(#[$help])*
            #[arg(long, default_value = $default, env = $variable, hide_env_values = true)]
            #[arg(value_name = "TIME", value_parser = $parser)]
            pub $field: SignedDuration,
        )*}
    };
}

duration_flags! {
    /// Interval between drift checks of a pool
    resync = "10m", "EKSPOOL_RESYNC", parse_interval;
    /// How long a rollout waits for further edits before it starts
    settle = "15s", "EKSPOOL_SETTLE", parse_delay;
    /// Minimum interval between polls of a running EKS operation
    poll = "5s", "EKSPOOL_POLL", parse_interval;
    /// Maximum interval between polls of a running EKS operation
    max_poll = "8s", "EKSPOOL_MAX_POLL", parse_interval;
    /// Delay before the first poll of a node group that is being created
    creation_poll_delay = "20s", "EKSPOOL_CREATION_POLL_DELAY", parse_delay;
    /// Interval between instance listings for spec.providerIDList
    instance_poll = "45s", "EKSPOOL_INSTANCE_POLL", parse_interval;
    /// Delay before a failed update is retried; doubles with each attempt
    retry_backoff = "1m", "EKSPOOL_RETRY_BACKOFF", parse_interval;
    /// How long a takeover waits for CAPA to stop reconciling the pool
    takeover_wait = "35m", "EKSPOOL_TAKEOVER_WAIT", parse_delay;
    /// How long a deletion waits for the workload cluster to answer before it skips the drain
    drain_connect_timeout = "2m", "EKSPOOL_DRAIN_CONNECT_TIMEOUT", parse_delay;
    /// How long AWS reads may still return the state from before a mutation
    consistency_window = "1m", "EKSPOOL_CONSISTENCY_WINDOW", parse_interval;

    /// Timeout of one reconcile
    reconcile_timeout = "3m", "EKSPOOL_RECONCILE_TIMEOUT", parse_interval;
    /// Delay before a reconcile is retried after a transient error; doubles with each consecutive error
    min_error_backoff = "1s", "EKSPOOL_MIN_ERROR_BACKOFF", parse_interval;
    /// Maximum delay before a reconcile is retried after a transient error
    max_error_backoff = "2m", "EKSPOOL_MAX_ERROR_BACKOFF", parse_interval;
    /// How long running reconciles may continue after SIGTERM
    shutdown_timeout = "15s", "EKSPOOL_SHUTDOWN_TIMEOUT", parse_delay;

    /// Timeout of one AWS request
    aws_timeout = "20s", "EKSPOOL_AWS_TIMEOUT", parse_interval;
    /// Interval between reloads of AWS credentials and clients
    aws_session_ttl = "1h", "EKSPOOL_AWS_SESSION_TTL", parse_interval;
    /// Maximum age of a cached AWS response on which a mutation or a rejection is based
    aws_fresh_age = "5s", "EKSPOOL_AWS_FRESH_AGE", parse_interval;
    /// Cache lifetime of clusters, launch templates, AMI lookups and security groups
    aws_cache_ttl = "10m", "EKSPOOL_AWS_CACHE_TTL", parse_interval;
    /// Cache lifetime of subnets, IAM roles and lifecycle hooks
    aws_cache_long_ttl = "1h", "EKSPOOL_AWS_CACHE_LONG_TTL", parse_interval;
    /// Cache lifetime of launch template versions, AMIs and instance types
    aws_cache_immutable_ttl = "6h", "EKSPOOL_AWS_CACHE_IMMUTABLE_TTL", parse_interval;
    /// Cache lifetime of Auto Scaling groups, which each instance listing renews
    aws_cache_instance_ttl = "135s", "EKSPOOL_AWS_CACHE_INSTANCE_TTL", parse_interval;
    /// How long an unused AWS response stays cached
    aws_cache_idle_timeout = "30m", "EKSPOOL_AWS_CACHE_IDLE_TIMEOUT", parse_interval;

    /// Delay before a MachinePool or Machine that has not caught up is notified again; doubles with each notification
    owner_notify_interval = "5s", "EKSPOOL_OWNER_NOTIFY_INTERVAL", parse_interval;
    /// Interval between checks for Cluster API and CAPA CRDs that are not installed
    crd_discovery_interval = "20s", "EKSPOOL_CRD_DISCOVERY_INTERVAL", parse_interval;
    /// Delay between the repair of a CRD and the first write of its objects
    crd_propagation_delay = "2s", "EKSPOOL_CRD_PROPAGATION_DELAY", parse_delay;
    /// Interval between evictions of cached Secrets that no object references
    cache_eviction_interval = "10m", "EKSPOOL_CACHE_EVICTION_INTERVAL", parse_interval;
    /// Interval between checks of the webhook certificate and the webhook configurations
    webhook_refresh_interval = "1m", "EKSPOOL_WEBHOOK_REFRESH_INTERVAL", parse_interval;
    /// Timeout of one check of the webhook certificate and the webhook configurations
    webhook_refresh_timeout = "30s", "EKSPOOL_WEBHOOK_REFRESH_TIMEOUT", parse_interval;
    /// Timeout of the Kubernetes reads for one admission request
    webhook_read_timeout = "5s", "EKSPOOL_WEBHOOK_READ_TIMEOUT", parse_interval;

    /// How long another replica waits for an unrenewed Lease before it becomes the leader
    lease_duration = "15s", "EKSPOOL_LEASE_DURATION", parse_interval;
    /// How long the leader continues without a renewal; limited to two thirds of --lease-duration
    lease_renew_deadline = "10s", "EKSPOOL_LEASE_RENEW_DEADLINE", parse_interval;
    /// Interval between renewals of the Lease
    lease_renew_interval = "1875ms", "EKSPOOL_LEASE_RENEW_INTERVAL", parse_interval;
    /// Interval between attempts to acquire the Lease
    lease_retry_interval = "1500ms", "EKSPOOL_LEASE_RETRY_INTERVAL", parse_interval;
    /// Timeout of one attempt to acquire, renew or release the Lease
    lease_request_timeout = "3750ms", "EKSPOOL_LEASE_REQUEST_TIMEOUT", parse_interval;
}

impl Intervals {
    pub fn to_requeue_intervals(&self) -> RequeueIntervals {
        RequeueIntervals {
            min_poll: self.poll,
            max_poll: self.max_poll.max(self.poll),
            creation_poll_delay: self.creation_poll_delay,
            resync: self.resync,
        }
    }

    pub fn to_queue_settings(&self) -> QueueSettings {
        QueueSettings {
            reconcile_timeout: self.reconcile_timeout.unsigned_abs(),
            shutdown_timeout: self.shutdown_timeout.unsigned_abs(),
            min_backoff: self.min_error_backoff.unsigned_abs(),
            max_backoff: self.max_error_backoff.unsigned_abs(),
        }
    }

    pub fn to_watch_settings(&self) -> WatchSettings {
        WatchSettings {
            crd_discovery_interval: self.crd_discovery_interval.unsigned_abs(),
            crd_propagation_delay: self.crd_propagation_delay.unsigned_abs(),
        }
    }

    pub fn to_aws_settings(&self, rate: u32) -> AwsSettings {
        AwsSettings {
            rate,
            timeout: self.aws_timeout.unsigned_abs(),
            // The work queue retries, so that no reconcile holds its permit during a backoff.
            attempts: 1,
            session_ttl: self.aws_session_ttl.unsigned_abs(),
            cache: CacheSettings {
                fresh_age: self.aws_fresh_age.unsigned_abs(),
                ttl: self.aws_cache_ttl.unsigned_abs(),
                long_ttl: self.aws_cache_long_ttl.unsigned_abs(),
                immutable_ttl: self.aws_cache_immutable_ttl.unsigned_abs(),
                instance_ttl: self.aws_cache_instance_ttl.unsigned_abs(),
                idle_timeout: self.aws_cache_idle_timeout.unsigned_abs(),
            },
            profile: None,
        }
    }

    pub fn to_lease_timings(&self) -> anyhow::Result<LeaseTimings> {
        let [duration, renew_deadline, renew_interval, retry_interval, request_timeout]: [Duration; _] = [
            self.lease_duration,
            self.lease_renew_deadline,
            self.lease_renew_interval,
            self.lease_retry_interval,
            self.lease_request_timeout,
        ]
        .map(SignedDuration::unsigned_abs);
        ensure!(
            renew_interval < renew_deadline,
            "--lease-renew-interval is {renew_interval:?}, but must be less than --lease-renew-deadline ({renew_deadline:?})"
        );
        let configured = LeaseTimings { duration, renew_deadline, renew_interval, retry_interval, request_timeout };
        let timings = configured.fit_to_duration();
        if timings != configured {
            tracing::warn!(
                ?timings,
                "scaled down the Lease timings: --lease-renew-deadline ({renew_deadline:?}) exceeds two thirds of \
                 --lease-duration ({duration:?})"
            );
        }
        Ok(timings)
    }
}

fn parse_delay(text: &str) -> Result<SignedDuration, String> {
    match text.parse() {
        Ok(duration) if (SignedDuration::ZERO..=MAX_DURATION).contains(&duration) => Ok(duration),
        _ => Err(format!("expected a duration up to {MAX_DURATION:#}, such as 30s or 5m")),
    }
}

pub fn parse_interval(text: &str) -> Result<SignedDuration, String> {
    let duration = parse_delay(text)?;
    if duration < MIN_INTERVAL {
        return Err(format!("expected a duration of at least {MIN_INTERVAL:#}"));
    }
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Args, FromArgMatches};

    fn parse_flags(flags: &[&str]) -> Intervals {
        let command = Intervals::augment_args(clap::Command::new("run").no_binary_name(true));
        Intervals::from_arg_matches(&command.try_get_matches_from(flags).unwrap()).unwrap()
    }

    #[test]
    fn each_environment_variable_is_named_after_its_flag() {
        for argument in Intervals::augment_args(clap::Command::new("run")).get_arguments() {
            let expected = format!("EKSPOOL_{}", argument.get_id().as_str().to_uppercase());
            assert_eq!(argument.get_env().unwrap().to_str().unwrap(), expected);
        }
    }

    #[test]
    fn renew_deadline_stays_below_the_lease_duration() {
        let get_deadline = |flags| parse_flags(flags).to_lease_timings().unwrap().renew_deadline.as_secs();
        assert_eq!([&[][..], &["--lease-duration=6s"], &["--lease-duration=1m"]].map(get_deadline), [10, 4, 10]);
        let error = parse_flags(&["--lease-renew-interval=10s"]).to_lease_timings().unwrap_err();
        assert!(error.to_string().starts_with("--lease-renew-interval is 10s"), "{error}");
    }
}
