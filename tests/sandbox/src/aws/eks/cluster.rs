//! Clusters, and the actions that create, upgrade and delete them.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    access_entries::AccessEntry,
    find_cluster,
    nodegroup::{Update, UpdateKind, UpdateStatus, to_epoch_seconds},
    resource_in_use,
};
use crate::{
    aws::{
        error::{Result, SimError, require},
        fields::{Fields, is_valid_name, missing_parameter},
        ids::generate_uuid,
        region::Region,
        state::Context,
        tags::{self, Tags},
    },
    host::ReservedPort,
};

pub const DEFAULT_VERSION: &str = "1.34";
const ROLLBACK_WINDOW: Duration = Duration::from_hours(7 * 24);
const AUTHENTICATION_MODES: [&str; 3] = ["API", "API_AND_CONFIG_MAP", "CONFIG_MAP"];

/// The endpoint of a cluster without an API server: a reserved loopback port that refuses connections.
static CLOSED_PORT: LazyLock<ReservedPort> =
    LazyLock::new(|| ReservedPort::reserve().expect("a loopback port is free"));
/// A valid certificate, so that a client fails on the connection and not on its TLS configuration.
static UNUSED_CERTIFICATE: LazyLock<String> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("the subject name is valid").cert.pem()
});

enum ClusterOperation {
    Create,
    Upgrade { update_id: String, version: String },
    Delete,
}

pub struct Cluster {
    pub name: String,
    pub version: String,
    pub service_cidr: Option<String>,
    /// The maximum number of node groups. `None` is unlimited.
    pub nodegroup_quota: Option<usize>,
    pub authentication_mode: String,
    /// The URL and PEM certificate to report while the cluster has no API server, in place of generated ones.
    pub fixed_endpoint: Option<(String, String)>,
    /// Keyed by principal ARN.
    pub access_entries: BTreeMap<String, AccessEntry>,
    pub updates: BTreeMap<String, Update>,
    /// The operation in progress, and the time at which it completes.
    operation: Option<(ClusterOperation, Timestamp)>,
    /// The version before the last upgrade, and the time at which that upgrade completed.
    last_upgrade: Option<(String, Timestamp)>,
    /// Empty for the VPC's default subnets.
    subnet_ids: Vec<String>,
    role_arn: Option<String>,
    tags: Tags,
    created: Timestamp,
}

impl Cluster {
    pub fn new(name: &str, version: &str, created: Timestamp) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            service_cidr: Some("172.20.0.0/16".into()),
            nodegroup_quota: None,
            fixed_endpoint: None,
            authentication_mode: "API_AND_CONFIG_MAP".into(),
            access_entries: BTreeMap::new(),
            updates: BTreeMap::new(),
            operation: None,
            last_upgrade: None,
            subnet_ids: Vec::new(),
            role_arn: None,
            tags: Tags::new(),
            created,
        }
    }

    /// CL-5: a cluster can return to the version that it was upgraded from, for 7 days.
    pub fn get_rollback_version(&self, now: Timestamp) -> Option<&str> {
        let (version, upgraded_at) = self.last_upgrade.as_ref()?;
        (now < *upgraded_at + ROLLBACK_WINDOW).then_some(version.as_str())
    }

    pub fn supports_access_entries(&self) -> bool {
        self.authentication_mode != "CONFIG_MAP"
    }

    /// CL-4: a cluster that is being created or deleted accepts no new node group.
    pub fn check_accepts_nodegroups(&self) -> Result<()> {
        match self.operation {
            Some((ClusterOperation::Create | ClusterOperation::Delete, _)) => {
                Err(SimError::invalid_request(format!("Cluster '{}' is not in ACTIVE status", self.name)))
            }
            _ => Ok(()),
        }
    }

    fn get_status(&self) -> &'static str {
        match self.operation {
            None => "ACTIVE",
            Some((ClusterOperation::Create, _)) => "CREATING",
            Some((ClusterOperation::Upgrade { .. }, _)) => "UPDATING",
            Some((ClusterOperation::Delete, _)) => "DELETING",
        }
    }

    fn start_operation(&mut self, operation: ClusterOperation, now: Timestamp, duration: Duration) -> Result<()> {
        if self.operation.is_some() {
            return Err(resource_in_use(format!(
                "Cluster {} is in status {}, not ACTIVE.",
                self.name,
                self.get_status()
            )));
        }
        self.operation = Some((operation, now + duration));
        Ok(())
    }

    pub fn describe(&self, region: &Region) -> Value {
        let (location, network) = (&region.location, &region.vpc.network);
        // NA-2: a cluster has an IPv4 or an IPv6 service range, never both.
        let service_network = match &self.service_cidr {
            Some(cidr) if cidr.contains(':') => json!({"ipFamily": "ipv6", "serviceIpv6Cidr": cidr}),
            cidr => json!({"ipFamily": "ipv4", "serviceIpv4Cidr": cidr}),
        };
        let (endpoint, certificate_pem) = match region.api_servers.get(&self.name) {
            Some(server) => (server.url.clone(), &server.certificate_pem),
            None if let Some((url, certificate_pem)) = &self.fixed_endpoint => (url.clone(), certificate_pem),
            None => (format!("https://{}", CLOSED_PORT.address), &*UNUSED_CERTIFICATE),
        };
        let has_endpoint = !matches!(self.operation, Some((ClusterOperation::Create, _)));
        let default_role = || location.global_arn("iam", "role/eks-controlplane.cluster-api-provider-aws.sigs.k8s.io");
        json!({
            "name": self.name,
            "arn": location.arn("eks", &format!("cluster/{}", self.name)),
            "createdAt": to_epoch_seconds(self.created),
            "version": self.version,
            "platformVersion": "eks.1",
            "status": self.get_status(),
            "endpoint": has_endpoint.then_some(endpoint),
            "certificateAuthority": {"data": has_endpoint.then(|| BASE64_STANDARD.encode(certificate_pem))},
            "roleArn": self.role_arn.clone().unwrap_or_else(default_role),
            "kubernetesNetworkConfig": service_network,
            "resourcesVpcConfig": {
                "vpcId": network.vpc,
                "subnetIds": if self.subnet_ids.is_empty() { &region.vpc.cluster_subnets } else { &self.subnet_ids },
                "securityGroupIds": [],
                "clusterSecurityGroupId": network.cluster_security_group,
                "endpointPublicAccess": true,
                "endpointPrivateAccess": true,
            },
            "accessConfig": {"authenticationMode": self.authentication_mode},
            "tags": self.tags,
        })
    }
}

/// CL-1: the name is unique in the region, and the subnets exist.
pub fn create_cluster(cx: &mut Context, request: &Value) -> Result {
    let name = request.require_str("name")?;
    require!(
        is_valid_name(name, 1..=100, "-_") && !name.starts_with(['-', '_']),
        "The cluster name '{name}' must start with a letter or digit, and have at most 100 of those, '-' and '_'."
    );
    if cx.region.clusters.contains_key(name) {
        return Err(resource_in_use(format!("Cluster already exists with name: {name}")));
    }
    let version = request.get_str("version").unwrap_or(DEFAULT_VERSION);
    require!(version == format!("1.{}", parse_minor_version(version)), "unsupported Kubernetes version {version}");
    let vpc_config = request.get_field("resourcesVpcConfig").ok_or_else(|| missing_parameter("resourcesVpcConfig"))?;
    let subnet_ids = vpc_config.get_strings("subnetIds");
    for id in &subnet_ids {
        let exists = cx.region.vpc.network.subnets.iter().any(|subnet| subnet.id == *id);
        require!(exists, "The subnet ID '{id}' does not exist");
    }
    let authentication_mode = request["accessConfig"].get_str("authenticationMode").unwrap_or("CONFIG_MAP");
    require!(AUTHENTICATION_MODES.contains(&authentication_mode), "Invalid authenticationMode: {authentication_mode}");

    let mut cluster = Cluster {
        authentication_mode: authentication_mode.into(),
        subnet_ids: subnet_ids.into_iter().map(String::from).collect(),
        role_arn: Some(request.require_str("roleArn")?.into()),
        tags: tags::validate_tags(request.get_string_map("tags"))?,
        ..Cluster::new(name, version, cx.view.now)
    };
    if let Some(cidr) = request["kubernetesNetworkConfig"].get_str("serviceIpv4Cidr") {
        cluster.service_cidr = Some(cidr.into());
    }
    cluster.start_operation(ClusterOperation::Create, cx.view.now, cx.config.create_duration)?;
    let response = json!({"cluster": cluster.describe(cx.region)});
    cx.region.clusters.insert(name.into(), cluster);
    Ok(response)
}

/// CL-2: a cluster is upgraded by one minor version at a time.
pub fn update_cluster_version(cx: &mut Context, request: &Value) -> Result {
    let (version, update_id) = (request.require_str("version")?, generate_uuid(&mut cx.region.rng));
    let cluster = find_cluster(cx.region, request)?;
    let is_rollback = cluster.get_rollback_version(cx.view.now) == Some(version);
    // CL-5: a node group on the newer version blocks a rollback that is not forced.
    let has_newer_group = (cx.region.groups.current_values())
        .any(|group| group.cluster == cluster.name && group.launch.version == cluster.version);
    require!(
        !is_rollback || !has_newer_group || request.is_true("force"),
        "A rollback readiness check failed: a node group runs version {}",
        cluster.version
    );
    let cluster = find_cluster_mut(cx.region, request)?;
    require!(
        is_rollback || version == format!("1.{}", parse_minor_version(&cluster.version) + 1),
        "Unsupported Kubernetes minor version update from {} to {version}",
        cluster.version
    );
    let operation = ClusterOperation::Upgrade { update_id: update_id.clone(), version: version.into() };
    cluster.start_operation(operation, cx.view.now, cx.config.version_update_duration)?;
    let update = Update {
        kind: if is_rollback { UpdateKind::Rollback } else { UpdateKind::Version },
        status: UpdateStatus::InProgress,
        params: vec![("Version", version.into())],
        created: cx.view.now,
    };
    let response = json!({"update": update.describe(&update_id)});
    cluster.updates.insert(update_id, update);
    Ok(response)
}

/// CL-3: a cluster that has a node group cannot be deleted.
pub fn delete_cluster(cx: &mut Context, request: &Value) -> Result {
    let name = &find_cluster(cx.region, request)?.name;
    if cx.region.groups.current_values().any(|group| group.cluster == *name) {
        return Err(resource_in_use("Cluster has nodegroups attached"));
    }
    find_cluster_mut(cx.region, request)?.start_operation(
        ClusterOperation::Delete,
        cx.view.now,
        cx.config.delete_duration,
    )?;
    Ok(json!({"cluster": find_cluster(cx.region, request)?.describe(cx.region)}))
}

pub fn find_cluster_mut<'a>(region: &'a mut Region, request: &Value) -> Result<&'a mut Cluster> {
    let name = find_cluster(region, request)?.name.clone();
    Ok(region.clusters.get_mut(&name).expect("the cluster was found under this name"))
}

/// Completes the cluster operations that are due at or before `deadline`.
pub fn complete_operations(region: &mut Region, deadline: Timestamp) {
    region.clusters.retain(|_, cluster| match cluster.operation.take_if(|(_, due)| *due <= deadline) {
        Some((ClusterOperation::Delete, _)) => false,
        Some((ClusterOperation::Upgrade { update_id, version }, due)) => {
            let is_upgrade = parse_minor_version(&version) > parse_minor_version(&cluster.version);
            let previous_version = std::mem::replace(&mut cluster.version, version);
            cluster.last_upgrade = is_upgrade.then_some((previous_version, due));
            cluster.updates.entry(update_id).and_modify(|update| update.status = UpdateStatus::Successful);
            true
        }
        Some((ClusterOperation::Create, _)) | None => true,
    });
}

/// The 34 of `1.34`.
pub fn parse_minor_version(version: &str) -> u32 {
    version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or_default()
}
