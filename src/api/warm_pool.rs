//! `spec.warmPoolConfig`. The doc comments are the text of `kubectl explain`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WarmPoolConfig {
    /// Whether the node group has a warm pool.
    pub enabled: bool,
    /// Minimum number of warm instances. Defaults to 0.
    #[schemars(range(min = 0))]
    pub min_size: Option<i32>,
    /// Maximum number of nodes and warm instances together. Defaults to scaling.maxSize.
    #[schemars(range(min = 0))]
    pub max_group_prepared_capacity: Option<i32>,
    /// The state of the warm instances. Defaults to STOPPED. Bottlerocket does not support HIBERNATED.
    pub pool_state: Option<WarmPoolState>,
    /// Return instances to the warm pool on scale-in instead of terminating them. Not supported on Bottlerocket.
    pub reuse_on_scale_in: Option<bool>,
}

// Displays and parses in EKS's spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum WarmPoolState {
    Stopped,
    Running,
    Hibernated,
}

impl WarmPoolConfig {
    /// With EKS's defaults filled in, so that unset and default compare equal. `None` if it is disabled.
    pub fn normalize(self) -> Option<Self> {
        self.enabled.then_some(Self {
            enabled: true,
            min_size: self.min_size.or(Some(0)),
            max_group_prepared_capacity: self.max_group_prepared_capacity.filter(|capacity| *capacity >= 0),
            pool_state: self.pool_state.or(Some(WarmPoolState::Stopped)),
            reuse_on_scale_in: self.reuse_on_scale_in.or(Some(false)),
        })
    }
}
