//! Diagnostics and their reasons. The doc comments of the reasons are the entries of docs/troubleshooting.md.

use super::field_path::FieldPath;
use crate::util::text::escape_to_one_line;
use serde::{Serialize, Serializer, ser::SerializeStruct};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub enum Severity {
    /// The user must act.
    Stalled,
    /// It resolves without user action.
    Waiting,
    /// The pool works, but possibly not as intended.
    Warning,
}

macro_rules! reasons {
    ($($severity:ident { $($(#[doc = $doc:literal])+ $reason:ident,)+ })+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
        #[derive(strum::Display, strum::EnumString, strum::VariantArray)]
        pub enum Reason { $($($(#[doc = $doc])+ $reason,)+)+ }

        impl Reason {
            pub fn severity(self) -> Severity {
                match self { $($(Self::$reason)|+ => Severity::$severity,)+ }
            }

            /// The entry in the troubleshooting page.
            pub fn explanation(self) -> &'static str {
                match self { $($(Self::$reason => concat!($($doc),+),)+)+ }.trim_start()
            }
        }
    };
}

reasons! {
    Stalled {
        /// The spec failed validation, so it is not applied. Correct each field that the message names. `ekspool
        /// validate` runs the same checks offline.
        InvalidSpec,
        /// A field that EKS fixes at creation differs from the node group. Revert the field, or set
        /// `spec.rollout.replacementPolicy` to `IfRequired`.
        ImmutableField,
        /// The `ekspool.dev/binding` annotation cannot be parsed, or the pool's Cluster, control plane or identity
        /// resolves to another EKS cluster, region or account than the annotation records. Revert that change. The
        /// annotation can be removed only while the webhook is disabled.
        BindingMismatch,
        /// The API server erased extension fields of the object, and no recorded value can restore them. Apply the
        /// manifest again.
        FieldsLost,
        /// The namespace is not allowed to use the AWS identity, or to contain standalone pools. Add it to the
        /// identity's `allowedNamespaces`, or to the operator's `--standalone-namespace`.
        IdentityRefused,
        /// AWS denied a request, or the credentials are invalid. Grant the IAM action that the message names, or fix
        /// the credentials.
        AccessDenied,
        /// AWS rejected a mutation, which is retried with exponential backoff. Fix the cause in AWS's error, which the
        /// message contains.
        AwsRefused,
        /// EKS has no cluster with that name in that region and account. Check `eksClusterName`, `region` and the AWS
        /// identity.
        ClusterNotFound,
        /// A node group with this name exists, and this pool does not own it. Choose another `eksNodegroupName`, set
        /// `adopt: true` if no other pool owns it, or run `ekspool takeover` if it belongs to a previous management
        /// cluster.
        NodegroupNotOwned,
        /// The launch template or its version does not exist. Correct `awsLaunchTemplate.id` or `versionNumber`.
        /// Scaling and deletion still work.
        TemplateNotFound,
        /// The name of the managed launch template is already in use, or `awsLaunchTemplate.id` refers to a template
        /// that ekspool or CAPA manages. Choose another `awsLaunchTemplate.name`, or a user-provided template.
        TemplateNotOwned,
        /// The launch template has a setting that EKS rejects or that prevents nodes from launching. Create a template
        /// version without it, or change the pool field that the message names.
        TemplateInvalid,
        /// The user data would prevent nodes from joining the cluster. Correct the field, or the MIME part and line,
        /// that the message names. `ekspool userdata` prints the rendered user data.
        UserDataInvalid,
        /// The AMI or the instance type does not exist, or their architectures differ. Correct the one that the message
        /// names.
        ImageInvalid,
        /// A subnet or security group does not exist or cannot be used with this cluster. Correct the field that the
        /// message names.
        NetworkInvalid,
        /// The node IAM role does not exist, belongs to a pool in another namespace, or cannot be created as specified.
        /// Create the role, change `roleName`, or set the operator flag that the message names.
        RoleInvalid,
        /// EKS cannot update the node group to the requested Kubernetes version or AMI release. Correct `version` or
        /// `amiVersion` as the message says.
        VersionInvalid,
        /// The desired size is outside the range from `minSize` to `maxSize`. Change the size or the limits.
        SizeInvalid,
        /// EKS updates a capacity block's node group only at a desired size of 0. Scale the pool to 0, wait for the
        /// rollout, and scale it up again.
        CapacityBlockInUse,
        /// A workload on the old nodes cannot run on the new ones, or can never be evicted. Change the workload that the
        /// message names, or the pool.
        PlacementFailed,
        /// The new Nodes or the moved pods did not become Ready, and the replacement was rolled back or paused. Change
        /// the spec, or fix the cause and run `ekspool retry`.
        ReplacementFailed,
        /// A node could not be drained within `spec.drain.timeout`. `status.replacement.blockingPods` names the pods
        /// and their PodDisruptionBudgets. Evictions continue; `spec.rollout.force` deletes the pods.
        DrainBlocked,
        /// The workload cluster denied ekspool access. Run `ekspool doctor` for the commands that grant it.
        WorkloadAccessDenied,
        /// The workload cluster's API server did not answer. A private endpoint needs a connected network.
        WorkloadClusterUnreachable,
        /// EKS could not create the node group. Correct the spec, or fix the cause and run `ekspool retry`. The failed
        /// node group is then deleted and created again.
        CreateFailed,
        /// An update failed three times and is not retried. Change the spec, or fix the cause and run `ekspool retry`.
        UpdateFailed,
        /// The node group could not be deleted. Remove the dependency that the message names. If the pool is being
        /// deleted, the deletion is retried automatically. Otherwise run `ekspool retry` to delete and recreate the
        /// node group.
        DeleteFailed,
        /// The pool is being deleted, and its Cluster was deleted while paused, as in an interrupted `clusterctl move`.
        /// Set `deletionPolicy: Retain` to keep the nodes, or annotate the pool with `ekspool.dev/confirm-delete=true`
        /// to delete them.
        ClusterVanished,
        /// A Secret with the EKSConfig's name exists, and the EKSConfig does not own it. Rename the Secret or the
        /// EKSConfig.
        SecretNotOwned,
        /// The pool was not handed back, because CAPA would replace its nodes or fail to reconcile it. Fix what the
        /// message lists, or set `deletionPolicy: Retain` and delete the pool.
        HandBackRefused,
        /// Another pool's nodes failed to join on the launch template version that this pool follows. Publish a working
        /// version, or pin this pool with `versionNumber`.
        VersionFailedElsewhere,
        /// A RolloutSequence delays the rollout, and the wait cannot end by itself: the sequence is invalid, a pool of an
        /// earlier stage is paused, two sequences order the same pools oppositely, or no earlier stage has a node to prove
        /// the version with. Fix the cause that the message names.
        SequenceBlocked,
        /// Admission only. The deletion was rejected because `spec.deletionProtection` is true. Set it to false first.
        DeletionProtected,
    }
    Waiting {
        /// The object or its Cluster is paused, so nothing is changed or deleted. To resume, remove the
        /// `cluster.x-k8s.io/paused` annotation, or set the Cluster's `spec.paused` to false.
        Paused,
        /// No MachinePool or Machine owns the object yet. Create one that refers to it, or set `eksClusterName` to make
        /// the pool standalone.
        WaitingForOwner,
        /// The Cluster, its control plane or the EKS cluster is not ready, or has not reached the pool's Kubernetes
        /// version. If this persists, check the control plane's status or upgrade it.
        WaitingForControlPlane,
        /// A Secret with bootstrap data or user data is missing or empty. If this persists, create the Secret and key
        /// that the message names, or check the bootstrap provider.
        WaitingForSecret,
        /// CAPA has not confirmed that it stopped reconciling the pool. If CAPA is not running, annotate the pool with
        /// `ekspool.dev/take-over=now`.
        WaitingForCapa,
        /// AWS throttled a request or did not respond, and the request is retried. If this persists, check the
        /// operator's network access to AWS and the account's API rate limits.
        AwsUnavailable,
        /// The node group is being created. No action is needed.
        Creating,
        /// A change that does not replace nodes is in progress. No action is needed.
        Updating,
        /// A rollout is replacing the nodes. EKS cannot cancel it. Follow its progress with `ekspool status --watch`.
        Rolling,
        /// The node group is being deleted. No action is needed.
        Deleting,
        /// A rollout is delayed briefly, so that several edits result in one rollout. No action is needed.
        Settling,
        /// The rollout is paused by `spec.rollout.hold`. Remove that field to start it.
        Held,
        /// The rollout starts when `spec.rollout.window` next opens. Remove or change the window to start it sooner.
        OutsideWindow,
        /// The EKS cluster already has the number of concurrent rollouts that `--max-rolls-per-cluster` allows. Wait
        /// for one to end, or raise the limit.
        RollLimit,
        /// Another pool is the first to roll out this launch template version. This rollout starts after that one
        /// succeeds. No action is needed.
        WaitingForCanary,
        /// A RolloutSequence delays the rollout. The message names the stage and the pool, soak, approval or limit that it
        /// waits for. `kubectl describe rolloutsequence` shows every stage.
        WaitingForStage,
        /// An update failed and is retried after a delay. Fix the cause in the message before the next attempt.
        RetryBackoff,
        /// A replacement is creating the new node group, waiting for its Nodes, or deleting the old node group.
        Replacing,
        /// Pods are being evicted, for a replacement or before the node group is deleted.
        Draining,
        /// The old node group is drained, and is kept for a rollback until `spec.rollout.blueGreen.soak` has passed.
        Soaking,
        /// The old node group is drained, and is kept until `ekspool rollout promote` is run.
        WaitingForPromotion,
        /// A replacement is being undone, because it failed or the spec changed.
        RollingBack,
        /// A node group health issue prevents EKS from starting the rollout. Fix the issue that the message names.
        Unhealthy,
    }
    Warning {
        /// EKS reports health issues for the node group. Fix the issues in the message, which
        /// `status.nodegroup.healthIssues` also lists.
        Degraded,
        /// A rollout failed partway and was abandoned, so the instances in the message may still run its target, and
        /// the pool is not up to date. Run `ekspool rollout restart`, or drain those nodes and terminate the instances.
        MixedNodes,
        /// `kubectl scale` set `spec.scaling.desiredSize` on a pool that an autoscaler controlled, so the autoscaler's
        /// changes are reverted. Remove that field to return control, or add it to the manifest to keep the size.
        AutoscalerOverridden,
        /// The nodes run a different Kubernetes version from the requested one, because ekspool does not downgrade a
        /// node group or because a custom AMI determines the version. Update the requested version or the AMI, or
        /// follow "Roll back a cluster" in the guide to rollouts.
        VersionDiffers,
        /// New nodes or their pods may lack connectivity, because of a subnet's routes or zone, the CNI's permissions,
        /// or a Windows node's RBAC group. Review the setting that the message names.
        NetworkSuspect,
        /// AWS makes a Windows AMI private four months after its release, and new nodes then cannot launch. Move the
        /// pool to a newer AMI, or set `spec.rollout.amiUpdates` to `Automatic`.
        AmiExpiring,
        /// The cluster has a certificate authority that the managed launch template lacks. New nodes cannot join once
        /// it is activated. Let the pending rollout start, or run `ekspool rollout restart` if there is none.
        CertificateAuthorityRotated,
        /// A field or the bootstrap data has no effect on this pool. Remove it, or follow the advice in the message.
        NoEffect,
        /// The user data or launch template may prevent nodes from joining, depending on the AMI. Review the setting
        /// that the message names, unless the nodes are known to join.
        TemplateSuspect,
        /// A change to instance tags or to the taints that nodes register with does not start a rollout. It takes
        /// effect with the next one. No action is needed.
        AwaitsNextRoll,
        /// CAPA manages the pool, and replaces its nodes on every change to the bootstrap Secret that ekspool renders.
        /// Label the pool `ekspool.dev/managed=true` to hand it to ekspool.
        PoolRunByCapa,
        /// A value in the spec was not in effect when the pool was taken over from CAPA or restored from a backup, and
        /// is left unapplied. Edit the field to apply it.
        Unapplied,
        /// The placement check could not decide whether a workload moves to the new nodes. The message says what was not
        /// evaluated.
        PlacementUncertain,
        /// On a RolloutSequence: no stage of any sequence selects the pools that the message names, so their rollouts are
        /// not ordered. Label them, or add a last stage with an empty `poolSelector`.
        PoolsNotSelected,
        /// The node group was to be retained, but EKS had already accepted its deletion, which cannot be cancelled.
        /// Create a new pool if you need the nodes.
        DeletionInProgress,
        /// Admission only. The edit starts a rollout, which replaces every node. Revert it, or set `spec.rollout.hold`,
        /// to keep the nodes.
        ReplacesNodes,
        /// Admission only. Deleting the pool terminates its nodes. Set `spec.deletionPolicy: Retain` first to keep
        /// them.
        TerminatesNodes,
        /// `ekspool plan` only. The edit lowers the desired size, and EKS terminates those nodes even if a
        /// PodDisruptionBudget blocks an eviction. Drain the nodes first if that matters.
        ScalesDown,
        /// `ekspool plan` only. The edit adds a `NoExecute` taint, which deletes the running pods that do not tolerate
        /// it, regardless of PodDisruptionBudgets. Add the tolerations first, or use `NoSchedule`.
        EvictsPods,
        /// Admission only. The object was admitted, but will be `Stalled`. Fix the cause that the message names.
        WillStall,
    }
}

/// An error, a wait or a warning. Admission, validation, the planner and the CLI all report this type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub reason: Reason,
    pub field: Option<FieldPath>,
    /// Without the field and unescaped. Use `Display` for text that a user sees.
    pub message: String,
}

impl Reason {
    pub fn with_message(self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { reason: self, field: None, message: message.into() }
    }
}

impl Diagnostic {
    pub fn invalid_spec(field: impl Into<FieldPath>, message: impl Into<String>) -> Self {
        Reason::InvalidSpec.with_message(message).with_field(field)
    }

    pub fn severity(&self) -> Severity {
        self.reason.severity()
    }

    pub fn is_error(&self) -> bool {
        self.severity() != Severity::Warning
    }

    pub fn with_field(self, field: impl Into<FieldPath>) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    /// Makes a relative field absolute. A diagnostic without a field gets `prefix` as its field.
    pub fn with_field_prefix(self, prefix: impl Into<FieldPath>) -> Self {
        let prefix = prefix.into();
        let field = match &self.field {
            Some(relative) => prefix.child(relative),
            None => prefix,
        };
        self.with_field(field)
    }
}

impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(diagnostic: Diagnostic) -> Self {
        vec![diagnostic]
    }
}

/// `field: message` on one line. Both can contain user input, so control characters are escaped.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(field) = &self.field {
            write!(f, "{}: ", escape_to_one_line(field.as_str()))?;
        }
        f.write_str(&escape_to_one_line(&self.message))
    }
}

/// `{reason, message}`, with the same message as a condition.
impl Serialize for Diagnostic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Diagnostic", 2)?;
        object.serialize_field("reason", &self.reason)?;
        object.serialize_field("message", &self.to_string())?;
        object.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn display_and_json_prefix_the_message_with_the_field() {
        let diagnostic = Reason::UserDataInvalid.with_message("is too long");
        assert_eq!(diagnostic.to_string(), "is too long");
        assert_eq!(diagnostic.clone().with_field_prefix("spec").to_string(), "spec: is too long");
        assert_eq!(
            json!(diagnostic.with_field("files[0]").with_field_prefix("spec")),
            json!({"reason": "UserDataInvalid", "message": "spec.files[0]: is too long"})
        );
    }

    #[test]
    fn display_escapes_control_characters_idempotently() {
        let text = Diagnostic::invalid_spec("spec.a\rb", "1\u{1b}[2J\n\t2").to_string();
        assert_eq!(text, r"spec.a\rb: 1\u{1b}[2J\n\t2");
        assert_eq!(Reason::InvalidSpec.with_message(&text).to_string(), text);
    }
}
