//! The changes that a sub-plan can make to the binding. They are stored before the plan's mutation is sent.

use crate::api::{
    binding::{
        Binding, BoundTemplate, CreationRequest, DeletionDrain, Origin, ReplacementFailure, ReplacementRecord,
        VersionRecord,
    },
    status::UpdateRecord,
};
use jiff::Timestamp;
use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub(super) enum BindingChange {
    Account(String),
    ManagementCluster(Option<String>),
    Uid(String),
    Origin(Origin),
    /// Also discards the version records if the template's ID changes.
    Template(BoundTemplate),
    Versions(Vec<VersionRecord>),
    CreationRequest(Option<CreationRequest>),
    AddTagKeys(Vec<String>),
    RemoveTagKeys(Vec<String>),
    HookNames(BTreeSet<String>),
    Role(String),
    AddUnapplied {
        key: String,
        digest: String,
    },
    RemoveUnapplied(String),
    RestoreChecked,
    TrackCertificateAuthority,
    DeletionRequested,
    RetryAtDeleteFailure(Option<String>),
    Arn(String),
    MarkRestored,
    SwitchName,
    Replacement(Option<Box<ReplacementRecord>>),
    MarkGreenCordoned,
    /// Green becomes the active node group.
    CompleteReplacement,
    /// Blue remains the active node group.
    AbandonReplacement,
    FailedReplacement(Option<Box<ReplacementFailure>>),
    DeletionDrain(DeletionDrain),
    LastRollout(Box<UpdateRecord>),
    ReplacedAt(Timestamp),
}

impl BindingChange {
    pub fn apply_to(self, binding: &mut Binding) {
        match self {
            Self::Account(account) => binding.account = Some(account),
            Self::ManagementCluster(uid) => binding.management_cluster = uid,
            Self::Uid(uid) => binding.uid = Some(uid),
            Self::Origin(origin) => binding.origin = origin,
            Self::Template(template) => {
                if template.id() != binding.template.id() {
                    binding.versions.clear();
                }
                binding.template = template;
            }
            Self::Versions(versions) => binding.versions = versions,
            Self::CreationRequest(request) => binding.requested = request,
            Self::AddTagKeys(keys) => binding.tags.extend(keys),
            Self::RemoveTagKeys(keys) => binding.tags.retain(|key| !keys.contains(key)),
            Self::HookNames(names) => binding.hooks = names,
            Self::Role(name) => binding.role = Some(name),
            Self::AddUnapplied { key, digest } => drop(binding.unapplied.insert(key, digest)),
            Self::RemoveUnapplied(key) => drop(binding.unapplied.remove(&key)),
            Self::RestoreChecked => binding.restored = false,
            Self::TrackCertificateAuthority => binding.tracks_certificate_authority = true,
            Self::DeletionRequested => binding.deletion_requested = true,
            Self::RetryAtDeleteFailure(retry) => binding.retry_at_delete_failure = retry,
            Self::Arn(arn) => binding.arn = Some(arn),
            Self::MarkRestored => binding.restored = true,
            Self::SwitchName => binding.swap_nodegroups(),
            Self::Replacement(record) => binding.replacement = record,
            Self::MarkGreenCordoned => {
                binding.replacement.iter_mut().for_each(|record| record.is_green_cordoned = true)
            }
            Self::CompleteReplacement => {
                binding.swap_nodegroups();
                let restart = binding.replacement.take().and_then(|record| record.target.restart);
                binding.restart = restart.or(binding.restart.take());
            }
            Self::AbandonReplacement => {
                binding.failed_replacement = binding.replacement.take().and_then(|record| record.failure).map(Box::new);
            }
            Self::FailedReplacement(failure) => binding.failed_replacement = failure,
            Self::LastRollout(record) => binding.last_rollout = Some(record),
            Self::ReplacedAt(time) => binding.replaced_at = Some(time),
            Self::DeletionDrain(drain) => binding.deletion_drain = Some(drain),
        }
    }
}
