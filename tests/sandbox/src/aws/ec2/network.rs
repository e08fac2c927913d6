//! The single VPC of a region: subnets, route tables and security groups.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::DescribeAction;
use crate::aws::{
    autoscaling::group::Asg,
    error::Result,
    region::Region,
    tags::{self, Tags},
};

/// The addresses of a /20, less the five that AWS reserves.
const DEFAULT_ADDRESS_COUNT: usize = 4091;

const SUBNETS: DescribeAction = DescribeAction {
    response_field: "Subnets",
    ids_field: "SubnetIds",
    not_found_code: "InvalidSubnetID.NotFound",
    filters: &[
        ("subnet-id", "SubnetId"),
        ("vpc-id", "VpcId"),
        ("availability-zone", "AvailabilityZone"),
        ("state", "State"),
        ("map-public-ip-on-launch", "MapPublicIpOnLaunch"),
    ],
};
const ROUTE_TABLES: DescribeAction = DescribeAction {
    response_field: "RouteTables",
    ids_field: "RouteTableIds",
    not_found_code: "InvalidRouteTableID.NotFound",
    filters: &[
        ("route-table-id", "RouteTableId"),
        ("vpc-id", "VpcId"),
        ("association.subnet-id", "Associations.SubnetId"),
        ("association.main", "Associations.Main"),
    ],
};
const SECURITY_GROUPS: DescribeAction = DescribeAction {
    response_field: "SecurityGroups",
    ids_field: "GroupIds",
    not_found_code: "InvalidGroup.NotFound",
    filters: &[
        ("group-id", "GroupId"),
        ("group-name", "GroupName"),
        ("vpc-id", "VpcId"),
        ("description", "Description"),
    ],
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    pub public: bool,
}

#[derive(Clone, Debug)]
pub struct Network {
    pub vpc: String,
    /// Three private subnets, three public ones, then those that were added.
    pub subnets: Vec<Subnet>,
    pub cluster_security_group: String,
    pub node_security_group: String,
    pub additional_security_group: String,
}

pub struct SecurityGroup {
    id: String,
    name: String,
    tags: Tags,
}

pub struct Vpc {
    pub network: Network,
    /// The default subnets of a cluster.
    pub cluster_subnets: Vec<String>,
    pub security_groups: BTreeMap<String, SecurityGroup>,
    /// The address count of each subnet for which a test has set one. Only these subnets can be exhausted.
    pub address_limits: BTreeMap<String, usize>,
    /// The ids of the subnets whose route table has no default route.
    pub isolated_subnets: BTreeSet<String>,
}

impl Vpc {
    pub fn with_seed_data(region: &str) -> Self {
        let in_each_zone = |public: bool| {
            ['a', 'b', 'c'].map(|zone| Subnet {
                id: format!("subnet-0{:015}{zone}", 1 + u8::from(public)),
                zone: format!("{region}{zone}"),
                public,
            })
        };
        let subnets = [in_each_zone(false), in_each_zone(true)].concat();
        let [cluster, node, additional] = [1, 2, 3].map(|number| format!("sg-{number:017}"));
        let mut vpc = Self {
            cluster_subnets: subnets.iter().map(|subnet| subnet.id.clone()).collect(),
            security_groups: BTreeMap::new(),
            address_limits: BTreeMap::new(),
            isolated_subnets: BTreeSet::new(),
            network: Network {
                vpc: format!("vpc-{:017}", 1),
                subnets,
                cluster_security_group: cluster.clone(),
                node_security_group: node.clone(),
                additional_security_group: additional.clone(),
            },
        };
        vpc.add_security_group(&cluster, "eks-cluster-sg-demo", tags::from_pairs(&[("aws:eks:cluster-name", "demo")]));
        for (id, role) in [(node, "node"), (additional, "node-eks-additional")] {
            let name = format!("demo-{role}");
            let tags = tags::from_pairs(&[("Name", &name), ("sigs.k8s.io/cluster-api-provider-aws/role", role)]);
            vpc.add_security_group(&id, &name, tags);
        }
        vpc
    }

    pub fn add_subnet(&mut self, id: &str, zone: &str, public: bool) {
        self.network.subnets.retain(|subnet| subnet.id != id);
        self.network.subnets.push(Subnet { id: id.into(), zone: zone.into(), public });
    }

    pub fn add_security_group(&mut self, id: &str, name: &str, tags: Tags) {
        self.security_groups.insert(id.into(), SecurityGroup { id: id.into(), name: name.into(), tags });
    }
}

/// EC-10: each instance uses one address. The keys are subnet ids.
pub fn count_used_addresses(region: &Region) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for subnet_id in region.groups.current_values().flat_map(|group| group.asg.list_instance_subnets()) {
        *counts.entry(subnet_id).or_default() += 1;
    }
    counts
}

/// The first subnet that has too few addresses for the instances of `asg`, which is not stored in `region` yet.
pub fn find_exhausted_subnet<'a>(region: &'a Region, asg: &Asg) -> Option<&'a str> {
    region.vpc.address_limits.iter().find_map(|(subnet_id, limit)| {
        let required = asg.list_instance_subnets().filter(|id| id == subnet_id).count();
        let used = count_used_addresses(region).get(subnet_id.as_str()).copied().unwrap_or_default();
        (required > limit.saturating_sub(used)).then_some(subnet_id.as_str())
    })
}

pub fn describe_subnets(region: &Region, request: &Value) -> Result {
    let used_addresses = count_used_addresses(region);
    let network = &region.vpc.network;
    let by_id =
        network.subnets.iter().enumerate().map(|(index, subnet)| (subnet.id.clone(), (index, subnet))).collect();
    SUBNETS.respond(request, &by_id, |&(index, subnet)| {
        let (kind, role) = if subnet.public { ("public", "elb") } else { ("private", "internal-elb") };
        let (name, role) = (format!("demo-{kind}-{}", subnet.zone), format!("kubernetes.io/role/{role}"));
        let limit = region.vpc.address_limits.get(&subnet.id).copied().unwrap_or(DEFAULT_ADDRESS_COUNT);
        let used = used_addresses.get(subnet.id.as_str()).copied().unwrap_or_default();
        json!({
            "SubnetId": subnet.id,
            "VpcId": network.vpc,
            "OwnerId": region.location.account,
            "AvailabilityZone": subnet.zone,
            "CidrBlock": format!("10.0.{}.0/20", index * 16),
            "AvailableIpAddressCount": limit.saturating_sub(used),
            "MapPublicIpOnLaunch": subnet.public,
            "State": "available",
            "Tags": tags::to_list(&tags::from_pairs(&[("Name", &name), (&role, "1")])),
        })
    })
}

/// Public subnets route to an internet gateway, private ones to a NAT gateway, and isolated ones nowhere (EC-11).
pub fn describe_route_tables(region: &Region, request: &Value) -> Result {
    let network = &region.vpc.network;
    let isolated = &region.vpc.isolated_subnets;
    let table = |number: u8, public: bool| {
        let id = format!("rtb-{number:017}");
        let (target, prefix) = if public { ("GatewayId", "igw") } else { ("NatGatewayId", "nat") };
        let subnets = network.subnets.iter().filter(|subnet| subnet.public == public && !isolated.contains(&subnet.id));
        let associations = subnets
            .map(|subnet| json!({"RouteTableId": id, "SubnetId": subnet.id, "Main": false}))
            .chain((!public).then(|| json!({"RouteTableId": id, "Main": true})));
        let table = json!({
            "RouteTableId": id,
            "VpcId": network.vpc,
            "Associations": associations.collect::<Value>(),
            "Routes": [
                {"DestinationCidrBlock": "10.0.0.0/16", "GatewayId": "local", "State": "active"},
                {"DestinationCidrBlock": "0.0.0.0/0", target: format!("{prefix}-{:017}", 1), "State": "active"},
            ],
        });
        (id, table)
    };
    let mut tables = BTreeMap::from([table(1, false), table(2, true)]);
    if !isolated.is_empty() {
        let id = format!("rtb-{:017}", 3);
        let associations = isolated.iter().map(|subnet| json!({"RouteTableId": id, "SubnetId": subnet, "Main": false}));
        let table = json!({
            "RouteTableId": id,
            "VpcId": network.vpc,
            "Associations": associations.collect::<Value>(),
            "Routes": [{"DestinationCidrBlock": "10.0.0.0/16", "GatewayId": "local", "State": "active"}],
        });
        tables.insert(id, table);
    }
    ROUTE_TABLES.respond(request, &tables, Value::clone)
}

pub fn describe_security_groups(region: &Region, request: &Value) -> Result {
    SECURITY_GROUPS.respond(request, &region.vpc.security_groups, |group| {
        json!({
            "GroupId": group.id,
            "GroupName": group.name,
            "Description": group.name,
            "VpcId": region.vpc.network.vpc,
            "OwnerId": region.location.account,
            "Tags": tags::to_list(&group.tags),
        })
    })
}
