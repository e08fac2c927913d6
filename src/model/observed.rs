//! The state that a reconcile has observed.
//!
//! The planner reads a query's result where it needs it. If the result is missing, the planner returns that [`Query`],
//! the caller fetches it, and the planner runs again. So the planner stays pure, and only what it needs is read.

use super::{
    account::{AwsError, CallerIdentity, Ec2Resource, EksCluster, InstanceCapacity, Role, Subnet},
    ami::{Architecture, Image, ImageSearch},
    launch_template::{LaunchTemplate, LaunchTemplateData},
    mutation::MutationKey,
    nodegroup::{AutoScalingGroup, EksUpdate, Hook, Nodegroup, TemplateVersionId},
    sequence::{PoolStages, RolloutRequest, SourceVersions, StageWait},
    workload::{ProviderIds, WorkloadError, WorkloadQuery, WorkloadResult},
};
use crate::api::{diagnostic::Diagnostic, launch_template::Filter};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

pub use super::nodegroup::NodegroupId;

/// Why a sub-planner stopped.
#[derive(Clone, Debug, PartialEq)]
pub enum PlanError {
    MissingData(Query),
    Blocked(Diagnostic),
}

pub type PlanResult<T = ()> = Result<T, PlanError>;

impl From<Diagnostic> for PlanError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Blocked(diagnostic)
    }
}

/// For an optional step: being blocked, as by a failed read, gives `None`.
pub fn ignore_blocked<T>(result: PlanResult<T>) -> PlanResult<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(PlanError::Blocked(_)) => Ok(None),
        Err(missing) => Err(missing),
    }
}

/// The other pools' experience with one launch template version.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CanaryStatus {
    /// Some pool has nodes on it.
    pub is_proven: bool,
    pub rolling_pool: Option<String>,
    /// A pool whose nodes did not join the cluster on it.
    pub failed_pool: Option<String>,
}

macro_rules! queries {
    ($($(#[$doc:meta])* $variant:ident, $getter:ident($key:ty) -> $result:ty;)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Query { $($(#[$doc])* $variant($key),)* }

        #[derive(Clone, Debug, PartialEq)]
        pub enum QueryResult { $($variant(Arc<$result>),)* }

        impl ObservedState {$(
            pub fn $getter(&self, key: $key) -> PlanResult<&$result> {
                let query = Query::$variant(key);
                match self.results.get(&query) {
                    Some(Ok(QueryResult::$variant(result))) => Ok(result),
                    Some(Err(error)) => Err(PlanError::Blocked(error.into())),
                    _ => Err(PlanError::MissingData(query)),
                }
            }
        )*}
    };
}

queries! {
    Caller, caller(()) -> CallerIdentity;
    Cluster, cluster(String) -> Option<EksCluster>;
    /// The EKS clusters of the region. Only the CLI reads them.
    ClusterNames, cluster_names(()) -> Vec<String>;
    Nodegroup, nodegroup(NodegroupId) -> Option<Nodegroup>;
    /// By cluster.
    NodegroupNames, nodegroup_names(String) -> Vec<String>;
    Update, update((NodegroupId, String)) -> Option<EksUpdate>;
    UpdateIds, update_ids(NodegroupId) -> Vec<String>;
    AutoScalingGroup, auto_scaling_group(String) -> Option<AutoScalingGroup>;
    /// By Auto Scaling group.
    Hooks, hooks(String) -> Vec<Hook>;
    Template, template(String) -> Option<LaunchTemplate>;
    TemplateByName, template_by_name(String) -> Option<LaunchTemplate>;
    /// All launch templates of the region, by ID.
    Templates, templates(()) -> BTreeMap<String, Arc<Option<LaunchTemplate>>>;
    TemplateData, template_data(TemplateVersionId) -> Option<LaunchTemplateData>;
    /// By launch template ID.
    VersionNumbers, version_numbers(String) -> BTreeSet<i64>;
    Image, image(String) -> Option<Image>;
    NewestImage, newest_image(ImageSearch) -> Option<Image>;
    Parameter, parameter(String) -> Option<String>;
    /// By instance type.
    Architectures, architectures(String) -> Option<Vec<Architecture>>;
    /// By instance type.
    InstanceCapacity, instance_capacity(String) -> Option<InstanceCapacity>;
    /// By instance type. `None` if the credentials may not read the offerings.
    OfferedZones, offered_zones(String) -> Option<BTreeSet<String>>;
    /// `None` if the credentials may not read the resource.
    ResourceExists, resource_exists(Ec2Resource) -> Option<bool>;
    /// By VPC.
    Subnets, subnets(String) -> Vec<Subnet>;
    SecurityGroups, security_groups(Vec<Filter>) -> Vec<String>;
    Role, role(String) -> Option<Role>;
    RolePolicies, role_policies(String) -> BTreeSet<String>;
    RoleInstanceProfiles, role_instance_profiles(String) -> Vec<String>;

    /// Whether the pool `<namespace>/<name>` exists.
    PoolExists, pool_exists(String) -> bool;
    /// Another pool, still CAPA's, that names this pool's node group in this account.
    ConflictingPool, conflicting_pool(String) -> Option<String>;
    /// Another live pool with `adopt: true` that names this pool's node group in this account.
    WaitingAdopter, waiting_adopter(String) -> Option<String>;
    /// Another pool that names this role.
    RoleUser, role_user(String) -> Option<String>;
    /// The number of other pools of this cluster with a running rollout.
    RunningRolloutCount, running_rollout_count(()) -> usize;
    CanaryStatus, canary_status(TemplateVersionId) -> CanaryStatus;
    /// The instances of the pools of this cluster that are being deleted.
    TerminatingProviderIds, terminating_provider_ids(()) -> ProviderIds;

    /// The stages of the RolloutSequences that select this pool.
    Stages, stages(()) -> PoolStages;
    /// By the name of the source.
    SourceVersions, source_versions(String) -> SourceVersions;
    StageWait, stage_wait(Box<RolloutRequest>) -> Option<StageWait>;

    Workload, workload(Box<WorkloadQuery>) -> Result<WorkloadResult, WorkloadError>;
}

impl Query {
    pub fn is_about_sequences(&self) -> bool {
        matches!(self, Self::Stages(()) | Self::SourceVersions(_) | Self::StageWait(_))
    }
}

#[derive(Clone, Debug, Default)]
pub struct ObservedState {
    results: HashMap<Query, Result<QueryResult, AwsError>>,
    /// Mutations that failed in this reconcile. The planner reports them and continues with other work.
    pub failed_mutations: HashMap<MutationKey, AwsError>,
}

impl ObservedState {
    pub fn insert_result(&mut self, query: Query, result: Result<QueryResult, AwsError>) {
        self.results.insert(query, result);
    }

    pub fn failed_reads(&self) -> impl Iterator<Item = &AwsError> {
        self.results.values().filter_map(|result| result.as_ref().err())
    }

    pub fn invalidate_queries(&mut self, is_outdated: impl Fn(&Query) -> bool) {
        self.results.retain(|query, _| !is_outdated(query));
    }
}
