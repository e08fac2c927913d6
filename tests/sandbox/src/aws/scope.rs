//! Out-of-band access to an account, for tests.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    MutationCounts, Network, SimError,
    action::Service,
    amis::Image,
    ec2::network,
    eks::{
        cluster::Cluster,
        lifecycle,
        nodegroup::{Issue, format_nodegroup_key},
    },
    gateway::Gateway,
    ids::{Location, generate_ec2_id},
    region::Region,
    state::{Caller, Invocation},
    table::ReadView,
    tags,
};

/// Direct access to one account in one region. It bypasses the call log, faults and stale reads.
///
/// Setting something on a cluster or node group that does not exist does nothing.
#[derive(Clone)]
pub struct Scope {
    gateway: Arc<Mutex<Gateway>>,
    location: Location,
}

impl Scope {
    pub(super) fn new(gateway: Arc<Mutex<Gateway>>, account: &str, region: &str) -> Self {
        Self { gateway, location: Location { account: account.into(), region: region.into() } }
    }

    /// Makes an AWS call. The request and the response are in boto3's format.
    pub fn call(&self, service: &str, action: &str, request: Value) -> Result<Value, SimError> {
        let service =
            Service::parse(service).ok_or_else(|| SimError::unknown_action(&format!("{service}:{action}")))?;
        let caller =
            &Caller { location: self.location.clone(), session: None, restricted: false, has_session_tags: false };
        let call = Invocation { service, action, request: &request, caller, async_failure: None };
        self.gateway.lock().state.invoke(&call, ReadView::consistent(Timestamp::now())).map(|response| response.body)
    }

    pub fn add_cluster(&self, name: &str, version: &str) {
        self.with_region(|region, view| region.clusters.insert(name.into(), Cluster::new(name, version, view.now)));
    }

    pub fn set_cluster_version(&self, name: &str, version: &str) {
        self.edit_cluster(name, |cluster| cluster.version = version.into());
    }

    /// Limits the number of node groups in `cluster`. `None`, the default, is unlimited.
    pub fn set_nodegroup_quota(&self, cluster: &str, quota: Option<usize>) {
        self.edit_cluster(cluster, |cluster| cluster.nodegroup_quota = quota);
    }

    /// Takes `API`, `API_AND_CONFIG_MAP` (the default) or `CONFIG_MAP`, which disables access entries.
    pub fn set_authentication_mode(&self, cluster: &str, mode: &str) {
        self.edit_cluster(cluster, |cluster| cluster.authentication_mode = mode.into());
    }

    /// Changes only what `DescribeCluster` reports.
    pub fn set_cluster_endpoint(&self, cluster: &str, url: &str, certificate_pem: &str) {
        self.edit_cluster(cluster, |cluster| cluster.fixed_endpoint = Some((url.into(), certificate_pem.into())));
    }

    /// Takes an IPv4 or IPv6 range.
    pub fn set_service_cidr(&self, cluster: &str, cidr: Option<&str>) {
        self.edit_cluster(cluster, |cluster| cluster.service_cidr = cidr.map(String::from));
    }

    /// Completes the creations, updates and deletions in progress, except those that wait for a drain.
    pub fn complete_operations(&self) {
        self.with_region(|region, view| lifecycle::expire_timers(region, view.now));
    }

    pub fn get_network(&self) -> Network {
        self.with_region(|region, _| region.vpc.network.clone())
    }

    pub fn add_subnet(&self, id: &str, zone: &str, public: bool) {
        self.with_region(|region, _| region.vpc.add_subnet(id, zone, public));
    }

    pub fn remove_default_route(&self, subnet_id: &str) {
        self.with_region(|region, _| region.vpc.isolated_subnets.insert(subnet_id.into()));
    }

    /// Sets the subnet's current `AvailableIpAddressCount`. Each instance that is launched later uses one address.
    pub fn set_available_addresses(&self, subnet_id: &str, count: usize) {
        self.with_region(|region, _| {
            let used = network::count_used_addresses(region).get(subnet_id).copied().unwrap_or_default();
            region.vpc.address_limits.insert(subnet_id.into(), used + count);
        });
    }

    /// Returns the new group's id.
    pub fn add_security_group(&self, name: &str, tags: &[(&str, &str)]) -> String {
        self.with_region(|region, _| {
            let id = generate_ec2_id("sg", &mut region.rng);
            region.vpc.add_security_group(&id, name, tags::from_pairs(tags));
            id
        })
    }

    /// An EKS-optimized image's `name` determines the required user data. With another name, any user data is valid.
    pub fn add_image(&self, id: &str, name: &str, architecture: &str, owner: &str) {
        self.with_region(|region, view| region.images.add(Image::custom(id, name, architecture, owner, view.now)));
    }

    /// Publishes a newer release of every AMI type, and updates the SSM parameters to it (SSM-5).
    pub fn publish_amis(&self) {
        self.with_region(|region, _| region.images.publish());
    }

    /// A code makes an active group `DEGRADED`; `None` clears its issues.
    pub fn set_health_issue(&self, cluster: &str, group: &str, code: Option<&str>) {
        self.with_region(|region, view| {
            if let Some(group) = region.groups.edit(&format_nodegroup_key(cluster, group), view) {
                group.issues = code.map(Issue::from_code).into_iter().collect();
            }
        });
    }

    pub fn get_mutation_counts(&self) -> MutationCounts {
        self.with_region(|region, _| region.counts)
    }

    fn edit_cluster(&self, name: &str, edit: impl FnOnce(&mut Cluster)) {
        self.with_region(|region, _| region.clusters.get_mut(name).map(edit));
    }

    pub(super) fn with_region<T>(&self, act: impl FnOnce(&mut Region, ReadView) -> T) -> T {
        let mut gateway = self.gateway.lock();
        let view = ReadView::consistent(Timestamp::now());
        act(gateway.state.get_region(&self.location, view), view)
    }
}
