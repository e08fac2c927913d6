//! The resources that the operator only reads: the cluster, its network and the published AMIs.

use ekspool::{
    api::version::KubernetesVersion,
    model::{
        account::{CallerIdentity, EksCluster, InstanceCapacity, Subnet},
        ami::{Architecture, Image},
        observed::{Query, QueryResult},
    },
};
use std::sync::Arc;

pub const ACCOUNT_ID: &str = "123456789012";
pub const CLUSTER_NAME: &str = "demo";

#[derive(Clone, Copy)]
pub struct Catalog {
    pub kubernetes: KubernetesVersion,
    /// The number of the newest AMI build.
    pub ami_build: u32,
}

pub fn format_release(kubernetes: KubernetesVersion, ami_build: u32) -> String {
    format!("{kubernetes}.0-2027{ami_build:04}")
}

pub fn format_image_id(kubernetes: KubernetesVersion, ami_build: u32) -> String {
    format!("ami-{:04}{ami_build:04}", kubernetes.0)
}

pub fn parse_image_version(image_id: &str) -> KubernetesVersion {
    KubernetesVersion(image_id[4..8].parse().unwrap())
}

impl Catalog {
    /// `release` is an AMI release or an image ID.
    pub fn is_newest_build(self, release: &str) -> bool {
        release.ends_with(&format!("{:04}", self.ami_build))
    }

    pub fn answer_query(self, query: &Query) -> QueryResult {
        match query {
            Query::Caller(()) => QueryResult::Caller(
                CallerIdentity { account: ACCOUNT_ID.into(), partition: "aws".into(), arn: String::new() }.into(),
            ),
            Query::Cluster(name) => QueryResult::Cluster(Arc::new(Some(EksCluster {
                name: name.clone(),
                state: "ACTIVE".into(),
                version: Some(self.kubernetes),
                endpoint: Some("https://demo.invalid".into()),
                certificate_authority: Some("Y2VydGlmaWNhdGU=".into()),
                service_cidr: Some("172.20.0.0/16".into()),
                vpc: "vpc-1".into(),
                subnets: vec!["subnet-1".into()],
                security_group: Some("sg-cluster".into()),
            }))),
            Query::Subnets(_) => QueryResult::Subnets(Arc::new(vec![Subnet {
                available_address_count: None,
                id: "subnet-1".into(),
                zone: "us-east-1a".into(),
                public: false,
                maps_public_ip_on_launch: false,
                has_default_route: Some(true),
            }])),
            Query::SecurityGroups(filters) => QueryResult::SecurityGroups(filters[0].values.clone().into()),
            Query::Architectures(_) => QueryResult::Architectures(Arc::new(Some(vec![Architecture::X86]))),
            Query::InstanceCapacity(_) => QueryResult::InstanceCapacity(Arc::new(Some(InstanceCapacity {
                vcpu_count: 2,
                memory_mib: 8192,
                gpu_count: 0,
                network_card_count: Some(2),
                max_efa_count: Some(2),
                accelerator: None,
            }))),
            Query::OfferedZones(_) => QueryResult::OfferedZones(Arc::new(Some(["us-east-1a".to_owned()].into()))),
            Query::ResourceExists(_) => QueryResult::ResourceExists(Arc::new(Some(true))),
            Query::Parameter(name) => {
                let kubernetes = name.split('/').nth(5).unwrap().parse().unwrap();
                let format_value = if name.ends_with("image_id") { format_image_id } else { format_release };
                QueryResult::Parameter(Arc::new(Some(format_value(kubernetes, self.ami_build))))
            }
            Query::Image(id) => QueryResult::Image(Arc::new(Some(Image {
                id: id.clone(),
                name: format!("amazon-eks-node-al2023-x86_64-standard-{}-v2027{}", parse_image_version(id), &id[8..]),
                architecture: Some(Architecture::X86),
                from_amazon: true,
                windows: false,
                created: id[8..].to_owned(),
                root_device: Some("/dev/xvda".into()),
                root_size: Some(20),
                ebs_devices: vec!["/dev/xvda".into()],
            }))),
            other => panic!("the AWS model does not implement query {other:?}"),
        }
    }
}
