//! The state of one account in one region.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use super::{
    DEMO_TEMPLATE,
    amis::ImageCatalog,
    attachment::ApiServer,
    ec2::{
        network::Vpc,
        resources::RemovedResources,
        template::{Template, Templates},
    },
    eks::{
        cluster::{Cluster, DEFAULT_VERSION},
        lifecycle::Timers,
        nodegroup::Nodegroup,
    },
    ids::{Location, seed_rng},
    table::{ReadView, Table},
    tokens::Tokens,
};

/// The mutations that took effect. Replays, rejected calls, seed data and EKS-owned templates do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MutationCounts {
    pub groups_created: usize,
    /// Deletions that were started.
    pub groups_deleted: usize,
    /// Version updates that were started, failed ones included.
    pub version_updates: usize,
    pub config_updates: usize,
    pub templates_created: usize,
    /// Versions after a template's first.
    pub template_versions_created: usize,
}

pub struct Region {
    pub location: Location,
    pub rng: Rng,
    pub vpc: Vpc,
    pub removed_resources: RemovedResources,
    pub images: ImageCatalog,
    pub templates: Templates,
    pub clusters: BTreeMap<String, Cluster>,
    /// Keyed by cluster name.
    pub api_servers: BTreeMap<String, ApiServer>,
    /// Keyed by `<cluster>/<name>`.
    pub groups: Table<Nodegroup>,
    /// The key in `groups` for each Auto Scaling group's name.
    pub asg_owners: BTreeMap<String, String>,
    pub timers: Timers,
    pub tokens: Tokens,
    pub counts: MutationCounts,
}

impl Region {
    pub fn with_seed_data(location: &Location, seed: u64, now: Timestamp) -> Self {
        let mut templates = Templates::new();
        templates.insert(build_demo_template(now), ReadView::consistent(now));
        Self {
            location: location.clone(),
            rng: seed_rng((seed, location)),
            vpc: Vpc::with_seed_data(&location.region),
            removed_resources: RemovedResources::default(),
            images: ImageCatalog::with_seed_data(&location.region),
            templates,
            clusters: BTreeMap::from([("demo".into(), Cluster::new("demo", DEFAULT_VERSION, now))]),
            api_servers: BTreeMap::new(),
            groups: Table::new(),
            asg_owners: BTreeMap::new(),
            timers: Timers::default(),
            tokens: Tokens::default(),
            counts: MutationCounts::default(),
        }
    }
}

fn build_demo_template(now: Timestamp) -> Template {
    let mut template = Template::new(DEMO_TEMPLATE.into(), "demo-nodes".into(), now);
    for (instance_type, gib) in [("t3.medium", 20), ("t3.large", 20), ("t3.large", 50), ("m6i.xlarge", 100)] {
        let volume = json!({"VolumeSize": gib, "VolumeType": "gp3", "Encrypted": true, "DeleteOnTermination": true});
        let data = json!({
            "InstanceType": instance_type,
            "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": volume}],
            "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 2},
        });
        template.add_version(data, Some(&format!("{instance_type}, {gib} GiB")), now);
    }
    template
}
