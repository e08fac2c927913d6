//! The `ekspool.dev/binding` annotation: the state that must survive the loss of status, schema pruning and parents.
//!
//! Whoever edits the pool can forge it, so it grants nothing: identity and ownership are checked on every use.

use super::{history::RolloutCause, names, replacement::ReplacementPhase, status::UpdateRecord};
use super::{parents::IdentityRef, version::KubernetesVersion};
use crate::util::json;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const FORMAT: u32 = 1;
/// Written only during a replacement or under the second name, so that a release without replacements rejects exactly
/// the pools that it would misread.
const REPLACEMENT_FORMAT: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    format: u32,
    /// `<namespace>/<name>`. A binding in a renamed copy of a pool is ignored.
    pub pool: String,
    #[serde(flatten)]
    pub location: NodegroupLocation,
    pub template: BoundTemplate,
    pub origin: Origin,
    pub account: Option<String>,
    /// The Cluster was paused when last seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// The latest request to create the node group or its launch template.
    pub requested: Option<CreationRequest>,
    /// The inputs of the managed template's running and newest versions.
    #[serde(default)]
    pub versions: Vec<VersionRecord>,
    /// Keys of the tags that ekspool applied, which are the only ones that it removes.
    #[serde(default)]
    pub tags: BTreeSet<String>,
    /// Names of the lifecycle hooks that ekspool created.
    #[serde(default)]
    pub hooks: BTreeSet<String>,
    /// When a tag or a hook was last added to those lists. AWS may not return one that was just added.
    pub listed_at: Option<Timestamp>,
    /// The IAM role that the pool created or took over.
    pub role: Option<String>,
    /// Fields that were not in effect at an adoption or a restore, each with the digest of its value at that time.
    #[serde(rename = "dormant", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unapplied: BTreeMap<String, String>,
    /// The UID of the `kube-system` namespace of the management cluster that owns the node group.
    pub management_cluster: Option<String>,
    /// The UID of the object that this binding belongs to. An object with another UID is a copy.
    pub uid: Option<String>,
    /// The binding arrived in a copy of the object, and has not yet been compared with the node group.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
    /// The pool's deletion has led to a `DeleteNodegroup` request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletion_requested: bool,
    /// The value of the retry annotation when the node group of a live pool was first seen in `DELETE_FAILED`.
    pub retry_at_delete_failure: Option<String>,
    /// The ARN of the node group, which tells whether a restored binding predates it.
    pub arn: Option<String>,
    /// The node group has the pool's second name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_second_name: bool,
    pub replacement: Option<Box<ReplacementRecord>>,
    /// The replacement that was last rolled back after a failure.
    pub failed_replacement: Option<Box<ReplacementFailure>>,
    /// The value of the restart annotation that was last fulfilled.
    pub restart: Option<String>,
    pub deletion_drain: Option<DeletionDrain>,
    /// A copy of `status.update`, which a move would lose. Only for a pool that a RolloutSequence has selected.
    pub last_rollout: Option<Box<UpdateRecord>>,
    /// When the last replacement ended. Only for a pool that a RolloutSequence selects.
    pub replaced_at: Option<Timestamp>,
    /// The spec has had `warmPoolConfig`, so a spec without it means no warm pool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub manages_warm_pool: bool,
    /// The generated user data has been seen to match the cluster's certificate authorities. A later difference is
    /// therefore a rotation, and not something that an upgrade of ekspool has discovered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tracks_certificate_authority: bool,
}

/// The node group's region, cluster and name, and the identity that accesses it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodegroupLocation {
    pub region: String,
    pub cluster: String,
    pub nodegroup: String,
    /// The Cluster API Cluster. A standalone pool has none.
    pub capi_cluster: Option<String>,
    pub identity: Option<IdentityRef>,
}

impl NodegroupLocation {
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        self.region == other.region && self.cluster == other.cluster
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "camelCase")]
pub enum BoundTemplate {
    None,
    Byo { id: String },
    Managed { name: String, id: Option<String>, defaults: TemplateDefaults },
}

impl BoundTemplate {
    /// Unset without a template, and until a managed one has been created.
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::Byo { id } => Some(id),
            Self::Managed { id, .. } => id.as_deref(),
        }
    }
}

/// The values of a managed template's fields that the spec omits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TemplateDefaults {
    /// IMDSv2 and encrypted volumes.
    Hardened,
    /// EC2's defaults, as in a template that CAPA created.
    Inherited,
}

impl TemplateDefaults {
    pub fn from_description(description: &str) -> Option<Self> {
        [Self::Hardened, Self::Inherited].into_iter().find(|defaults| defaults.description() == description)
    }

    /// Stored in each template version, so that an adopting pool knows which defaults apply.
    pub fn description(self) -> &'static str {
        match self {
            Self::Hardened => "ekspool",
            Self::Inherited => "ekspool, inherited defaults",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Created,
    Adopted,
    TakenOver,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CreationRequest {
    pub digest: String,
    pub at: Timestamp,
}

/// The inputs that a template version was rendered from. The version is kept while they are unchanged, even if a
/// lookup or a later release would render them differently.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionRecord {
    pub version: i64,
    pub inputs: BTreeMap<LaunchTemplateField, String>,
    /// The Kubernetes version that the image was looked up for.
    pub kubernetes: Option<KubernetesVersion>,
}

/// A part of a managed template that is compared and rendered as a unit.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum LaunchTemplateField {
    Ami,
    InstanceType,
    SshKeyName,
    Volumes,
    SecurityGroups,
    CapacityReservation,
    InstanceMetadataOptions,
    EnclaveOptions,
    PrivateDnsName,
    UserData,
    Placement,
    NetworkInterfaces,
}

impl LaunchTemplateField {
    /// A version record omits these while they are unset, because earlier releases cannot parse their names.
    pub const OMITTED_WHILE_UNSET: [Self; 2] = [Self::Placement, Self::NetworkInterfaces];
}

impl Binding {
    /// The value of `uid` until the owner references of a copied or adopting object have resolved.
    pub const UNCONFIRMED_UID: &str = "";

    pub fn new(pool: String, location: NodegroupLocation, template: BoundTemplate, origin: Origin) -> Self {
        Self {
            format: FORMAT,
            pool,
            location,
            template,
            origin,
            account: None,
            paused: false,
            requested: None,
            versions: Vec::new(),
            tags: BTreeSet::new(),
            hooks: BTreeSet::new(),
            listed_at: None,
            role: None,
            unapplied: BTreeMap::new(),
            management_cluster: None,
            uid: None,
            restored: false,
            deletion_requested: false,
            retry_at_delete_failure: None,
            arn: None,
            uses_second_name: false,
            replacement: None,
            failed_replacement: None,
            restart: None,
            deletion_drain: None,
            last_rollout: None,
            replaced_at: None,
            manages_warm_pool: false,
            tracks_certificate_authority: false,
        }
    }

    pub fn parse(annotation: &str) -> Result<Self, String> {
        let binding: Self = serde_json::from_str(annotation).map_err(|error| error.to_string())?;
        match binding.format {
            FORMAT | REPLACEMENT_FORMAT => Ok(Self { format: FORMAT, ..binding }),
            other => {
                Err(format!("it has format {other}, and this release reads formats {FORMAT} and {REPLACEMENT_FORMAT}"))
            }
        }
    }

    pub fn to_annotation(&self) -> String {
        let mut json = json::to_compact_json(self);
        if self.uses_second_name || self.replacement.is_some() {
            json["format"] = REPLACEMENT_FORMAT.into();
        }
        json.to_string()
    }
}

/// The parts of a binding that describe one node group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodegroupRecord {
    pub template: BoundTemplate,
    #[serde(default)]
    pub versions: Vec<VersionRecord>,
    pub requested: Option<CreationRequest>,
    pub role: Option<String>,
    pub arn: Option<String>,
}

/// A replacement in progress. The binding's own fields describe blue until blue has been deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplacementRecord {
    pub phase: ReplacementPhase,
    pub started_at: Timestamp,
    /// When the phase began or was last resumed. Timeouts count from here.
    pub phase_started_at: Timestamp,
    pub target: ReplacementTarget,
    pub green: NodegroupRecord,
    pub green_size: i32,
    /// Blue's sizes before it was pinned.
    pub blue_scaling: StoredScaling,
    /// Set before the first cordon of each, so that a rollback or a release removes it.
    #[serde(default)]
    pub is_blue_cordoned: bool,
    #[serde(default)]
    pub is_green_cordoned: bool,
    #[serde(default)]
    pub is_paused: bool,
    /// Set before blue's deletion is requested, since reads may then still show blue in service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blue_deletion_requested_at: Option<Timestamp>,
    pub failure: Option<ReplacementFailure>,
    /// The value of the promote annotation when the soak began.
    pub promote: Option<String>,
    pub cause: Option<RolloutCause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplacementTarget {
    /// Of what the spec asks for. If it changes, the replacement is rolled back.
    pub spec_digest: String,
    /// Also covers the versions that aliases resolved to. If it changes, a failed replacement is tried again.
    pub digest: String,
    /// The version of a user-provided launch template, for the canary.
    pub template_version: Option<i64>,
    /// The value of the restart annotation.
    pub restart: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplacementFailure {
    pub target: ReplacementTarget,
    pub message: String,
    /// The value of the retry annotation at the time.
    pub retry: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredScaling {
    pub min: i32,
    pub max: i32,
    pub desired: i32,
}

/// The drain that precedes a pool's deletion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum DeletionDrain {
    /// The cluster has not answered since this time.
    Connecting {
        since: Timestamp,
    },
    Draining {
        since: Timestamp,
    },
    Skipped {
        cause: String,
    },
}

impl Binding {
    /// The name of the node group that the binding's own fields describe.
    pub fn active_name(&self) -> String {
        self.format_name(self.uses_second_name)
    }

    /// The other of the pool's two node group names.
    pub fn standby_name(&self) -> String {
        self.format_name(!self.uses_second_name)
    }

    /// Names the node group for a message, and during a replacement the other one too.
    pub fn describe_nodegroups(&self) -> String {
        match self.replacement {
            Some(_) => format!("node group {} (and {}, if it exists)", self.active_name(), self.standby_name()),
            None => format!("node group {}", self.active_name()),
        }
    }

    fn format_name(&self, is_second: bool) -> String {
        let name = &self.location.nodegroup;
        if is_second { names::derive_second_nodegroup_name(name) } else { name.clone() }
    }

    /// Makes the binding's own fields describe the other node group. Doing it twice restores the binding.
    pub fn swap_nodegroups(&mut self) {
        self.uses_second_name = !self.uses_second_name;
        if let Some(replacement) = &mut self.replacement {
            let other = &mut replacement.green;
            std::mem::swap(&mut self.template, &mut other.template);
            std::mem::swap(&mut self.versions, &mut other.versions);
            std::mem::swap(&mut self.requested, &mut other.requested);
            std::mem::swap(&mut self.role, &mut other.role);
            std::mem::swap(&mut self.arn, &mut other.arn);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Every later release must parse this text without loss.
    const FORMAT_1: &str = r#"{"format":1,"pool":"default/web","region":"us-east-1","cluster":"demo","nodegroup":"web",
        "capiCluster":"demo","identity":{"kind":"AWSClusterRoleIdentity","name":"prod"},"origin":"takenOver",
        "template":{"mode":"managed","name":"demo-web","id":"lt-1","defaults":"inherited"},"account":"123456789012",
        "paused":true,"requested":{"digest":"ab","at":"2027-01-01T00:00:00Z"},"tags":["team"],"hooks":["drain"],
        "versions":[{"version":2,"inputs":{"ami":"cd","userData":"ef"},"kubernetes":"1.34"}],"role":"nodes",
        "listedAt":"2027-01-02T00:00:00Z","dormant":{"spec.lifecycleHooks":"01"}}"#;

    #[test]
    fn format_1_round_trips() {
        let parse_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(parse_json(&Binding::parse(FORMAT_1).unwrap().to_annotation()), parse_json(FORMAT_1));
    }

    #[test]
    fn a_later_format_is_rejected() {
        assert!(Binding::parse(&FORMAT_1.replace(r#""format":1"#, r#""format":3"#)).unwrap_err().contains("format 3"));
        assert!(Binding::parse(&"[".repeat(200_000)).is_err());
    }

    proptest! {
        #![proptest_config(crate::build_seeded_config(2000))]
        #[test]
        fn a_corrupted_binding_is_rejected_or_round_trips(start in 0..FORMAT_1.len(), removed_length in 0..12usize, inserted in "[ -~]{0,6}") {
            let corrupted = format!("{}{inserted}{}", &FORMAT_1[..start], &FORMAT_1[(start + removed_length).min(FORMAT_1.len())..]);
            if let Ok(binding) = Binding::parse(&corrupted) {
                prop_assert_eq!(Binding::parse(&binding.to_annotation()), Ok(binding));
            }
        }
    }
}
