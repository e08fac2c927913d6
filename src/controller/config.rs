//! The settings that reconcilers read.

use crate::{k8s::capa_exemption::ExemptionSettings, plan::PlanPolicy, resolve::AccessSettings};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Config {
    pub claim: ClaimMode,
    /// The interval between two drift checks of an idle object.
    pub resync: Duration,
    pub instance_poll_interval: Duration,
    /// The delay before an owner that has not caught up is notified again. It doubles with each notification.
    pub owner_notify_interval: Duration,
    pub cache_eviction_interval: Duration,
    pub policy: PlanPolicy,
    pub access: AccessSettings,
    pub capa_exemption: ExemptionSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ClaimMode {
    /// Pools labelled ekspool.dev/managed=true, new pools that set an ekspool field, and all pools if the CRD is ekspool's own
    Labelled,
    /// Every pool, including those that CAPA manages
    All,
}
