//! The labels, annotations, tags and derived names that are part of the public interface.

use blake2::{Blake2b, Digest, digest::consts::U27};

/// `"true"` claims an object; `"false"` hands it back to CAPA.
pub const MANAGED_LABEL: &str = "ekspool.dev/managed";
pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// On the objects that Cluster API creates from a ClusterClass.
pub const TOPOLOGY_OWNED_LABEL: &str = "topology.cluster.x-k8s.io/owned";
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";

pub const BINDING: &str = "ekspool.dev/binding";
pub const EXTENSION_FIELDS: &str = "ekspool.dev/additions";
pub const EXTENSION_VALUES: &str = "ekspool.dev/extension-values";
pub const BASELINE: &str = "ekspool.dev/baseline";
pub const RENDERED_FROM: &str = "ekspool.dev/rendered-from";
pub const CHANGED: &str = "ekspool.dev/changed";
pub const TAKE_OVER: &str = "ekspool.dev/take-over";
/// Names the management cluster whose node group the pool may take over, once.
pub const TAKE_OVER_FROM: &str = "ekspool.dev/take-over-from";
/// Set by `ekspool rollout restart` to the time of the request.
pub const RESTART: &str = "ekspool.dev/restart";
/// Set by `ekspool rollout promote`. A change during the soak ends it.
pub const PROMOTE: &str = "ekspool.dev/promote";
pub const HANDED_BACK: &str = "ekspool.dev/handed-back";
pub const CONFIRM_DELETE: &str = "ekspool.dev/confirm-delete";
pub const RETRY: &str = "ekspool.dev/retry";
/// The users who last made an edit that can replace nodes, as JSON. Only admission can change it.
pub const EDITS: &str = "ekspool.dev/edits";
/// On a RolloutSequence, followed by a stage's name: the rollouts that `ekspool rollout approve` has approved.
pub const APPROVAL_PREFIX: &str = "approval.ekspool.dev/";
/// On the webhook configurations: the namespaces that may contain standalone pools. Read by `ekspool plan`.
pub const STANDALONE_NAMESPACES: &str = "ekspool.dev/standalone-namespaces";
/// On CAPA's webhook configurations, followed by the name of an installation that has `--exempt-managed-pools`.
pub const EXEMPTION_PREFIX: &str = "exemption.ekspool.dev/";
/// On the webhook configurations: present if the operator has `--exempt-managed-pools`. Read by `ekspool doctor`.
pub const EXEMPTS_MANAGED_POOLS: &str = "ekspool.dev/exempts-managed-pools";
pub const PAUSED: &str = "cluster.x-k8s.io/paused";
/// The value of [`PAUSED`] that pauses CAPA but not ekspool.
pub const CAPA_PAUSE_VALUE: &str = "ekspool";
pub const REPLICAS_MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";
pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
pub const CAPA_LAST_APPLIED_TAGS: &str = "sigs.k8s.io/cluster-api-provider-aws-last-applied-tags";

/// On a Node: the pool whose drain cordoned it. Absent if another client set the cordon.
pub const CORDONED_BY: &str = "ekspool.dev/cordoned-by";
/// On a Node: the state of its drain, as JSON.
pub const DRAIN_RECORD: &str = "ekspool.dev/drain";
pub const EXCLUDE_FROM_LOAD_BALANCERS_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value of [`EXCLUDE_FROM_LOAD_BALANCERS_LABEL`] that a drain sets, and the only one that it removes.
pub const EXCLUDED_BY_DRAIN: &str = "ekspool";

/// The same finalizer as CAPA's, so that a pool has one finalizer under either controller.
pub const FINALIZER: &str = "awsmanagedmachinepools.infrastructure.cluster.x-k8s.io";
pub const FIELD_MANAGER: &str = "ekspool";

/// The taint of a node group that is being replaced.
pub const REPLACING_TAINT: &str = "ekspool.dev/replacing";

pub const OWNER_TAG: &str = "ekspool.dev/owner";
/// The UID of the `kube-system` namespace of the owning management cluster.
pub const MANAGEMENT_CLUSTER_TAG: &str = "ekspool.dev/management-cluster";
pub const CAPA_ROLE_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/role";
pub const CAPA_SECRET_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/bootstrap-data-secret";
pub const CAPA_SUBNET_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/association";
/// The key prefix of cluster-autoscaler's scale-from-zero tags.
pub const NODE_TEMPLATE_TAG_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template";
pub const DEFAULT_NODE_ROLE: &str = "eks-nodegroup.cluster-api-provider-aws.sigs.k8s.io";

pub fn format_cluster_tag(eks_cluster: &str) -> String {
    format!("kubernetes.io/cluster/{eks_cluster}")
}

pub fn format_capa_cluster_tag(eks_cluster: &str) -> String {
    format!("sigs.k8s.io/cluster-api-provider-aws/cluster/{eks_cluster}")
}

/// CAPA's naming rule, so that both controllers derive the same node group and role names.
pub fn generate_name(prefix: &str, name: &str) -> String {
    const ALPHABET: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
    let joined = format!("{prefix}_{}", name.replace('.', "_"));
    if joined.len() < 64 {
        return joined;
    }
    let hash = Blake2b::<U27>::digest(joined.as_bytes());
    "capa_".chars().chain(hash.iter().map(|byte| char::from(ALPHABET[usize::from(*byte) % 36]))).collect()
}

/// The name that a pool's node group alternates with. It has at most the 63 characters that EKS allows (CR-1).
pub fn derive_second_nodegroup_name(name: &str) -> String {
    format!("{}-{}", &name[..name.floor_char_boundary(57)], compute_name_suffix(name))
}

/// Five characters that distinguish a derived name from its base. Stored in AWS names, so this must never change.
pub fn compute_name_suffix(name: &str) -> String {
    crate::util::json::compute_sha256(name.as_bytes())[..5].to_owned()
}

#[cfg(test)]
mod tests {
    use super::generate_name;

    #[test]
    fn generated_names_match_capa() {
        assert_eq!(generate_name("default", "a.b"), "default_a_b");
        assert_eq!(generate_name("default", &"a".repeat(55)), format!("default_{}", "a".repeat(55)));
        assert_eq!(generate_name("default", &"a".repeat(56)), "capa_472kgmbs2ezwad6k0em9o351kgb");
    }
}
