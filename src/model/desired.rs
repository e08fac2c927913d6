//! The desired state from a pool and its parents, with every Kubernetes reference resolved.

pub use super::release::ReleaseCause;
use super::{
    Tags,
    account::AwsAccess,
    nodegroup::{Hook, Taint},
    window::MaintenanceWindow,
};
use crate::{
    api::{
        binding::Binding,
        diagnostic::Diagnostic,
        kind::ObjectKey,
        launch_template::{Follow, LaunchTemplateSpec},
        parents::ControlPlane,
        pool::{AmiType, AmiUpdates, CapacityType, RemoteAccess, RepairConfig, SubnetType, UpdateConfig},
        version::KubernetesVersion,
        warm_pool::WarmPoolConfig,
    },
    userdata::UserData,
};
use std::{collections::BTreeSet, sync::Arc};

/// A pool whose reconcile calls AWS.
#[derive(Clone, Debug)]
pub struct ResolvedPool {
    pub key: ObjectKey,
    pub uid: String,
    /// The object's labels, by which RolloutSequences select it.
    pub labels: Tags,
    pub access: AwsAccess,
    /// The stored binding, updated from the parents, or a new binding.
    pub binding: Binding,
    pub mode: ReconcileMode,
    /// The parents confirm the location and the identity. Otherwise both come from the binding alone.
    pub is_confirmed_by_parents: bool,
    /// CAPA managed this object, and its last reconcile may still be running.
    pub capa_may_be_reconciling: bool,
    /// The value of the retry annotation.
    pub retry: Option<String>,
    /// The UID of this management cluster, if it is known.
    pub management_cluster: Option<String>,
    /// The management cluster whose resources the pool may take over.
    pub take_over_from: Option<String>,
    /// The value of the restart annotation.
    pub restart: Option<String>,
    /// The value of the promote annotation.
    pub promote: Option<String>,
    pub replacement_settings: super::replacement::ReplacementSettings,
    pub is_cluster_deleting: bool,
}

impl ResolvedPool {
    pub fn desired(&self) -> Option<&DesiredNodegroup> {
        if let ReconcileMode::Apply(desired) = &self.mode { Some(desired) } else { None }
    }
}

#[derive(Clone, Debug)]
pub enum ReconcileMode {
    Apply(Box<DesiredNodegroup>),
    /// Update status and the instance list, and send no mutation. The diagnostic is the cause.
    ObserveOnly(Diagnostic),
    Delete,
    /// The pool is being deleted, and its node group is kept.
    Release(ReleaseCause),
}

#[derive(Clone, Debug)]
pub struct DesiredNodegroup {
    pub template: DesiredTemplate,
    pub kubernetes: Option<KubernetesVersion>,
    pub release: Option<String>,
    pub ami_type: Option<AmiType>,
    /// The spec has `amiType: AL2_x86_64`, and the installed CRD does not have that value as its default.
    pub has_explicit_al2: bool,
    pub instance_types: Vec<String>,
    pub capacity_type: CapacityType,
    pub disk_size: Option<i32>,
    pub network: DesiredNetwork,
    pub size: DesiredScaling,
    pub labels: Tags,
    pub taints: BTreeSet<Taint>,
    pub update: UpdateConfig,
    pub repair: RepairConfig,
    /// `None` keeps the node group's warm pool as it is.
    pub warm_pool: Option<WarmPoolConfig>,
    pub tags: Tags,
    pub hooks: Vec<Hook>,
    pub role: DesiredRole,
    pub rollout: DesiredRollout,
    pub adopt: bool,
    pub control_plane: Option<Arc<ControlPlane>>,
    pub bootstrap: UserDataSource,
    /// At a takeover: the desired state under CAPA.
    pub baseline: Option<Box<DesiredNodegroup>>,
    /// At a hand-back: the reasons why CAPA cannot use the spec.
    pub hand_back: Option<Vec<String>>,
    pub warnings: Vec<Diagnostic>,
    /// Changes with any user edit of the desired state.
    pub digest: String,
    /// The same without `spec.roleName`, which the controller may have written itself.
    pub digest_without_role_name: String,
    /// Covers the values from other objects, whose edits do not change the pool's generation.
    pub parents_digest: String,
}

#[derive(Clone, Debug)]
pub enum DesiredTemplate {
    None,
    Byo { id: String, version: ByoVersion },
    Managed(Box<ManagedTemplate>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ByoVersion {
    Pinned(i64),
    Follow(Follow),
    /// The default version at creation, and then whichever the group runs.
    KeepRunning,
}

#[derive(Clone, Debug)]
pub struct ManagedTemplate {
    pub spec: LaunchTemplateSpec,
    /// From `userData.secretRef`.
    pub secret_user_data: UserDataSource,
    /// The Kubernetes version as it was written, for an image lookup by name.
    pub version_text: Option<String>,
    /// The name that CAPA would give it.
    pub derived_name: String,
}

/// User data that comes from a Secret.
#[derive(Clone, Debug)]
pub enum UserDataSource {
    None,
    Pending(Diagnostic),
    Ready { secret: ObjectKey, data: UserData },
}

impl UserDataSource {
    pub fn is_some(&self) -> bool {
        !matches!(self, Self::None)
    }

    pub fn data(&self) -> Result<Option<&UserData>, Diagnostic> {
        match self {
            Self::None => Ok(None),
            Self::Pending(diagnostic) => Err(diagnostic.clone()),
            Self::Ready { data, .. } => Ok(Some(data)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct DesiredNetwork {
    pub subnet_ids: BTreeSet<String>,
    pub zones: BTreeSet<String>,
    pub subnet_type: Option<SubnetType>,
    pub ssh: Option<RemoteAccess>,
}

#[derive(Clone, Copy, Debug)]
pub struct DesiredScaling {
    pub min: Option<i32>,
    pub max: Option<i32>,
    pub desired: DesiredSize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DesiredSize {
    Fixed(i32),
    /// An autoscaler controls the size after creation.
    Autoscaled {
        initial: i32,
    },
}

#[derive(Clone, Debug)]
pub struct DesiredRole {
    pub name: Option<String>,
    pub path: Option<String>,
    pub boundary: Option<String>,
    pub policies: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct DesiredRollout {
    pub hold: bool,
    pub window: Option<MaintenanceWindow>,
    pub force: bool,
    pub ami_updates: AmiUpdates,
    pub follows_control_plane: bool,
}

impl DesiredNodegroup {
    pub fn managed_template(&self) -> Option<&ManagedTemplate> {
        match &self.template {
            DesiredTemplate::Managed(managed) => Some(managed),
            _ => None,
        }
    }
}
