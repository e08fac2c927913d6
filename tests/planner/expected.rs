//! What a user requests of a pool, independent of the operator's types: as manifests, and as a check of AWS's state.

use crate::{
    aws::{
        AwsState, Creator, StoredNodegroup,
        catalog::{Catalog, format_release, parse_image_version},
    },
    simulation::{NODEGROUP_NAME, PoolId, Simulation},
};
use ekspool::{
    api::{names, version::KubernetesVersion},
    model::{
        Tags,
        nodegroup::{Nodegroup, NodegroupState},
    },
};
use serde_json::{Value, json};
use strum::VariantArray;

const ADDITIONAL_POLICY: &str = "arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore";
const STANDARD_POLICY_COUNT: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum TemplateMode {
    None,
    /// With the template's ID.
    Byo(String),
    ManagedWithEksImage,
    ManagedWithImageLookup,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ByoVersion {
    Pinned(i64),
    Latest,
    Unset,
}

/// A change to any of these may replace the nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeSettings {
    pub kubernetes: KubernetesVersion,
    pub pinned_ami_build: Option<u32>,
    pub follows_amis: bool,
    pub byo_version: ByoVersion,
    pub disk_size: i32,
}

#[derive(Clone, Debug)]
pub struct ExpectedPool {
    pub template_mode: TemplateMode,
    pub has_machine_pool: bool,
    pub nodes: NodeSettings,
    pub min_size: i32,
    pub max_size: i32,
    /// Unset if an autoscaler chooses it.
    pub desired_size: Option<i32>,
    pub labels: Tags,
    pub taint_value: Option<String>,
    pub tags: Tags,
    pub has_additional_policy: bool,
    pub hold: bool,
}

/// A part of AWS's state that can differ from the request.
#[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
pub enum Aspect {
    State,
    Sizes,
    Labels,
    Taints,
    Tags,
    Template,
    Version,
    Image,
    RolePolicies,
    ManagementClusterTags,
}

impl ExpectedPool {
    pub fn new(template_mode: TemplateMode, has_machine_pool: bool, kubernetes: KubernetesVersion) -> Self {
        let byo_version = ByoVersion::Pinned(1);
        Self {
            template_mode,
            has_machine_pool,
            nodes: NodeSettings { kubernetes, pinned_ami_build: None, follows_amis: false, byo_version, disk_size: 20 },
            min_size: 1,
            max_size: 5,
            desired_size: Some(2),
            labels: Tags::new(),
            taint_value: None,
            tags: Tags::new(),
            has_additional_policy: false,
            hold: false,
        }
    }

    pub fn looks_up_image(&self) -> bool {
        self.template_mode == TemplateMode::ManagedWithImageLookup
    }

    pub fn has_managed_template(&self) -> bool {
        self.looks_up_image() || self.template_mode == TemplateMode::ManagedWithEksImage
    }

    pub fn pinned_release(&self) -> Option<String> {
        let ami_build = self.nodes.pinned_ami_build?;
        (!self.looks_up_image()).then(|| format_release(self.nodes.kubernetes, ami_build))
    }

    pub fn find_node_version(&self, nodegroup: &Nodegroup) -> Option<KubernetesVersion> {
        if self.looks_up_image() { nodegroup.release.as_deref().map(parse_image_version) } else { nodegroup.version }
    }

    /// Creates or edits the pool, and its MachinePool if it has one.
    pub fn apply_manifests(&self, simulation: &mut Simulation, id: &PoolId) {
        let mut spec = self.build_spec(&mut simulation.random);
        if self.has_machine_pool {
            self.apply_machine_pool(simulation, id);
            let cluster = simulation.edit_cluster(id);
            cluster.apply_pool(&id.key, &spec);
            cluster.set_owner(&id.key, &id.machine_pool_key());
        } else {
            spec["version"] = json!(self.nodes.kubernetes);
            spec["scaling"]["desiredSize"] = json!(self.desired_size);
            simulation.apply_standalone_pool(id, &spec);
        }
    }

    pub fn apply_machine_pool(&self, simulation: &mut Simulation, id: &PoolId) {
        let autoscaler = self.desired_size.is_none().then_some("cluster-autoscaler");
        let mut patch = json!({
            "metadata": {"annotations": {names::REPLICAS_MANAGED_BY: autoscaler}},
            "spec": {"template": {"spec": {"version": format!("v{}.0", self.nodes.kubernetes)}}},
        });
        if let Some(size) = self.desired_size {
            patch["spec"]["replicas"] = json!(size);
        }
        simulation.edit_cluster(id).apply_machine_pool(&id.key, &patch);
    }

    /// Chooses at random between equivalent spellings.
    fn build_spec(&self, random: &mut fastrand::Rng) -> Value {
        let template = match (&self.template_mode, self.nodes.byo_version) {
            (TemplateMode::None, _) => Value::Null,
            (TemplateMode::Byo(id), ByoVersion::Pinned(number)) => json!({"id": id, "versionNumber": number}),
            (TemplateMode::Byo(id), ByoVersion::Latest) => json!({"id": id, "follow": "Latest"}),
            (TemplateMode::Byo(id), ByoVersion::Unset) => json!({"id": id}),
            (TemplateMode::ManagedWithEksImage | TemplateMode::ManagedWithImageLookup, _) => json!({
                "rootVolume": {"size": self.nodes.disk_size, "encrypted": random.bool().then_some(true)},
                "ami": {"eksLookupType": self.looks_up_image().then_some("AmazonLinux2023")},
            }),
        };
        let effect = if random.bool() { "NoSchedule" } else { "no-schedule" };
        let taints = self.taint_value.iter().map(|value| json!({"key": "only", "value": value, "effect": effect}));
        let follows_amis = self.nodes.follows_amis && self.pinned_release().is_none();
        json!({
            "eksNodegroupName": NODEGROUP_NAME,
            "amiVersion": self.pinned_release(),
            "awsLaunchTemplate": template,
            "scaling": {"minSize": self.min_size, "maxSize": self.max_size},
            "labels": self.labels,
            "taints": Value::from_iter(taints),
            "additionalTags": self.tags,
            "roleAdditionalPolicies": self.has_additional_policy.then_some([ADDITIONAL_POLICY]),
            "rollout": {"hold": self.hold, "amiUpdates": if follows_amis { "Automatic" } else { "Manual" }},
        })
    }

    /// Whether this request names or follows a newer template version or AMI than the node group runs.
    pub fn requests_newer_nodes(&self, state: &AwsState, catalog: Catalog) -> bool {
        let nodegroup = &state.nodegroups[NODEGROUP_NAME].description;
        let running_release = nodegroup.release.as_ref().unwrap();
        let has_newer_image = match self.pinned_release() {
            Some(pinned) => pinned > *running_release,
            None => self.nodes.follows_amis && !catalog.is_newest_build(running_release),
        };
        let requested_version = match (&self.template_mode, self.nodes.byo_version) {
            (TemplateMode::Byo(_), ByoVersion::Pinned(number)) => Some(number),
            (TemplateMode::Byo(id), ByoVersion::Latest) => Some(state.templates[id].description.latest_version),
            _ => None,
        };
        has_newer_image || requested_version > nodegroup.template.as_ref().map(|running| running.version)
    }

    pub fn find_mismatches(&self, state: &AwsState, catalog: Catalog, management_cluster: &str) -> Vec<Aspect> {
        let mut mismatches = Aspect::VARIANTS.to_vec();
        if let Some(stored) = state.nodegroups.get(NODEGROUP_NAME)
            && stored.description.state == NodegroupState::Active
        {
            mismatches.retain(|aspect| !self.matches_aspect(*aspect, stored, state, catalog, management_cluster));
        }
        mismatches
    }

    fn matches_aspect(
        &self,
        aspect: Aspect,
        stored: &StoredNodegroup,
        state: &AwsState,
        catalog: Catalog,
        management_cluster: &str,
    ) -> bool {
        let nodegroup = &stored.description;
        let (settings, sizes) = (&nodegroup.settings, nodegroup.settings.sizes);
        let owned_role = state.roles.get(nodegroup.role_name()).filter(|role| role.creator == Creator::Operator);
        match aspect {
            Aspect::State => nodegroup.state == NodegroupState::Active,
            Aspect::Sizes => {
                (sizes.min, sizes.max) == (self.min_size, self.max_size)
                    && self.desired_size.is_none_or(|size| size == sizes.desired)
            }
            Aspect::Labels => settings.labels == self.labels,
            Aspect::Taints => settings.taints.iter().map(|taint| &taint.value).eq(&self.taint_value),
            Aspect::Tags => [&nodegroup.tags, &stored.auto_scaling_tags]
                .iter()
                .all(|actual| self.tags.iter().all(|(key, value)| actual.get(key) == Some(value))),
            Aspect::Template => self.matches_template(state, nodegroup),
            Aspect::Version => self.find_node_version(nodegroup) == Some(self.nodes.kubernetes),
            Aspect::Image => match (self.pinned_release(), nodegroup.release.as_ref().unwrap()) {
                (Some(pinned), running) => pinned == *running,
                (None, running) => !self.nodes.follows_amis || catalog.is_newest_build(running),
            },
            Aspect::RolePolicies => owned_role.is_none_or(|role| {
                let is_attached = role.policies.contains(ADDITIONAL_POLICY);
                let is_shared = state.list_role_users(nodegroup.role_name()).count() > 1;
                role.policies.len() - usize::from(is_attached) == STANDARD_POLICY_COUNT
                    && (is_attached == self.has_additional_policy || (is_attached && is_shared))
            }),
            Aspect::ManagementClusterTags => {
                let template = nodegroup.template.as_ref().and_then(|running| state.templates.get(&running.id));
                let owned_template = template.filter(|template| template.creator == Creator::Operator);
                let tag_sets = [
                    Some(&nodegroup.tags),
                    owned_template.map(|template| &template.description.tags),
                    owned_role.map(|role| &role.description.tags),
                ];
                let mut owners = tag_sets.into_iter().flatten().map(|tags| tags.get(names::MANAGEMENT_CLUSTER_TAG));
                owners.all(|owner| owner.is_some_and(|owner| owner == management_cluster))
            }
        }
    }

    fn matches_template(&self, state: &AwsState, nodegroup: &Nodegroup) -> bool {
        let running = nodegroup.template.as_ref().map(|running| running.version);
        match (&self.template_mode, self.nodes.byo_version) {
            (TemplateMode::None, _) => running.is_none(),
            (TemplateMode::Byo(_), ByoVersion::Pinned(number)) => running == Some(number),
            (TemplateMode::Byo(id), ByoVersion::Latest) => {
                running == state.templates.get(id).map(|template| template.description.latest_version)
            }
            (TemplateMode::Byo(_), ByoVersion::Unset) => running.is_some(),
            (TemplateMode::ManagedWithEksImage | TemplateMode::ManagedWithImageLookup, _) => state
                .find_running_data(nodegroup)
                .is_some_and(|data| data.volumes["/dev/xvda"].size == Some(self.nodes.disk_size)),
        }
    }
}
