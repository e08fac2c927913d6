//! What a rollout moves a node group to.

use crate::{api::version::KubernetesVersion, model::mutation::FieldChange, util::text::join_items};

#[derive(Clone, Debug, PartialEq)]
pub enum TemplateTarget {
    /// A version of a user-provided launch template.
    Version(i64),
    /// The digest of a managed template's data, which is the same before and after its version is created.
    DataDigest(String),
}

impl TemplateTarget {
    /// The stored form. Changing it would reset attempt counts and recreate failed node groups.
    pub fn encode(&self) -> String {
        match self {
            Self::Version(version) => format!("template version {version}"),
            Self::DataDigest(digest) => format!("template settings {digest}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum UpdateTarget<'a> {
    Rollout { template: Option<TemplateTarget>, kubernetes: Option<KubernetesVersion>, release: Option<&'a str> },
    Config(&'a [FieldChange]),
}

impl UpdateTarget<'_> {
    /// The form stored in `status.update.target` and `status.pending.target`. Changing it would reset attempt counts.
    pub fn encode(&self) -> String {
        match self {
            Self::Rollout { template, kubernetes, release } => {
                let parts = [
                    template.as_ref().map(TemplateTarget::encode),
                    kubernetes.map(|version| format!("Kubernetes {version}")),
                    release.map(|release| format!("AMI {release}")),
                ];
                join_items(parts.into_iter().flatten(), ", ")
            }
            Self::Config(changes) => join_items(*changes, ", "),
        }
    }

    pub fn is_stored_as(&self, stored: &str) -> bool {
        self.encode() == stored
    }
}
