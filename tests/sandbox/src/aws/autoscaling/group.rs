//! The Auto Scaling group behind a node group, and its instances.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::aws::{
    Subnet,
    ids::{Location, generate_ec2_id, generate_uuid},
    tags::{self, Tags},
};

pub const LAUNCHING: &str = "autoscaling:EC2_INSTANCE_LAUNCHING";
pub const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";

#[derive(Clone, Copy, PartialEq)]
pub struct ScalingConfig {
    pub min: usize,
    pub desired: usize,
    pub max: usize,
}

/// The configuration from which instances are launched.
#[derive(Default)]
pub struct LaunchConfig {
    /// A version of the EKS-owned template.
    pub version: u64,
    pub instance_type: String,
    pub image_id: String,
    pub kubernetes_version: String,
    pub is_windows: bool,
    /// The id and version of the user's launch template.
    pub source_template: Option<(String, u64)>,
    /// Whether an instance registers a Node.
    pub can_join: bool,
}

/// AS-2: an instance is `Pending`, `InService` or `Terminating:Wait`.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Pending,
    InService,
    Terminating,
}

#[derive(Clone)]
pub struct Instance {
    pub id: String,
    pub subnet: Subnet,
    pub launch_config: Arc<LaunchConfig>,
    pub state: State,
}

#[derive(Clone)]
pub struct Asg {
    pub name: String,
    /// LT-13: instances are launched from a template that EKS owns.
    pub template_id: String,
    pub template_name: String,
    pub launch_config: Arc<LaunchConfig>,
    pub size: ScalingConfig,
    /// The amount by which an update has raised the desired and maximum size (UV-10).
    pub surge: usize,
    /// Never empty.
    pub subnets: Vec<Subnet>,
    pub tags: Tags,
    /// The tag keys that are not propagated at launch.
    pub unpropagated: BTreeSet<String>,
    pub hooks: BTreeMap<String, Value>,
    /// Oldest first.
    pub instances: Vec<Instance>,
    created: Timestamp,
    rng: Rng,
}

impl Asg {
    pub fn new(
        cluster: &str,
        nodegroup: &str,
        subnets: Vec<Subnet>,
        size: ScalingConfig,
        mut rng: Rng,
        now: Timestamp,
    ) -> Self {
        let id = generate_uuid(&mut rng);
        let name = format!("eks-{nodegroup}-{id}");
        // AS-4: EKS adds one lifecycle hook for launch and one for termination.
        let hooks = [("Launch-LC-Hook", LAUNCHING), ("Terminate-LC-Hook", TERMINATING)].map(|(hook, transition)| {
            let settings =
                json!({"LifecycleTransition": transition, "HeartbeatTimeout": 1800, "DefaultResult": "CONTINUE"});
            (hook.to_owned(), settings)
        });
        // AS-6: EKS adds five tags.
        let tags = tags::from_pairs(&[
            ("eks:cluster-name", cluster),
            ("eks:nodegroup-name", nodegroup),
            ("k8s.io/cluster-autoscaler/enabled", "true"),
            (&format!("k8s.io/cluster-autoscaler/{cluster}"), "owned"),
            (&format!("kubernetes.io/cluster/{cluster}"), "owned"),
        ]);
        Self {
            name,
            template_id: generate_ec2_id("lt", &mut rng),
            template_name: format!("eks-{id}"),
            launch_config: Arc::default(),
            size,
            surge: 0,
            subnets,
            tags,
            unpropagated: BTreeSet::new(),
            hooks: hooks.into(),
            instances: Vec::new(),
            created: now,
            rng,
        }
    }

    pub fn list_zones(&self) -> BTreeSet<&str> {
        self.subnets.iter().map(|subnet| subnet.zone.as_str()).collect()
    }

    pub fn list_instance_ids(&self) -> Vec<&str> {
        self.instances.iter().map(|instance| instance.id.as_str()).collect()
    }

    /// The subnet id of each instance.
    pub fn list_instance_subnets(&self) -> impl Iterator<Item = &str> {
        self.instances.iter().map(|instance| instance.subnet.id.as_str())
    }

    /// Starts launching, or terminating the newest instances, to reach the desired size.
    pub fn start_resize(&mut self) {
        let mut live = 0;
        for instance in self.instances.iter_mut().filter(|instance| instance.state != State::Terminating) {
            live += 1;
            if live > self.size.desired {
                instance.state = State::Terminating;
            }
        }
        for _ in live..self.size.desired {
            let subnet = self.select_subnet().clone();
            let (id, launch_config) = (generate_ec2_id("i", &mut self.rng), self.launch_config.clone());
            self.instances.push(Instance { id, subnet, launch_config, state: State::Pending });
        }
    }

    /// The first subnet with the fewest up-to-date instances, so that the zones are balanced after an update too.
    fn select_subnet(&self) -> &Subnet {
        let count_instances = |subnet: &&Subnet| {
            let in_subnet = self.instances.iter().filter(|instance| instance.subnet.id == subnet.id);
            in_subnet.filter(|instance| instance.launch_config.version == self.launch_config.version).count()
        };
        self.subnets.iter().min_by_key(count_instances).expect("an Auto Scaling group has a subnet")
    }

    /// Lowers the desired and maximum size by up to `count` of the surge that an update has added.
    pub fn reduce_surge(&mut self, count: usize) {
        let count = count.min(self.surge);
        self.surge -= count;
        self.size.desired = self.size.desired.saturating_sub(count).max(self.size.min);
        self.size.max -= count;
    }

    /// Completes the launches and terminations in progress.
    pub fn complete_transitions(&mut self) {
        self.instances.retain(|instance| instance.state != State::Terminating);
        self.instances.iter_mut().for_each(|instance| instance.state = State::InService);
    }

    pub fn resize(&mut self) {
        self.start_resize();
        self.complete_transitions();
    }

    /// UV-10: starts terminating a random outdated instance. Returns whether there was one.
    pub fn terminate_outdated_instance(&mut self) -> bool {
        let version = self.launch_config.version;
        let outdated = self
            .instances
            .iter_mut()
            .filter(|instance| instance.launch_config.version != version && instance.state != State::Terminating);
        let chosen = self.rng.choice(outdated.collect::<Vec<_>>());
        chosen.map(|instance| instance.state = State::Terminating).is_some()
    }

    pub fn remove_instance(&mut self, id: &str) {
        self.instances.retain(|instance| instance.id != id);
    }

    pub fn describe(&self, location: &Location, with_instances: bool) -> Value {
        let resource = format!("autoScalingGroup:{}:autoScalingGroupName/{}", &self.template_name[4..], self.name);
        let tags = self.tags.iter().map(|(key, value)| {
            json!({
                "ResourceId": self.name,
                "ResourceType": "auto-scaling-group",
                "Key": key,
                "Value": value,
                "PropagateAtLaunch": !self.unpropagated.contains(key),
            })
        });
        let instances = if with_instances { self.instances.as_slice() } else { &[] };
        let instances = instances.iter().map(|instance| self.describe_instance(instance));
        json!({
            "AutoScalingGroupName": self.name,
            "AutoScalingGroupARN": location.arn("autoscaling", &resource),
            // As in EKS, the template is in a mixed instances policy even with one instance type.
            "MixedInstancesPolicy": {"LaunchTemplate": {
                "LaunchTemplateSpecification": self.describe_template(&self.launch_config),
                "Overrides": [{"InstanceType": self.launch_config.instance_type}],
            }},
            "MinSize": self.size.min,
            "MaxSize": self.size.max,
            "DesiredCapacity": self.size.desired,
            "DefaultCooldown": 300,
            "HealthCheckType": "EC2",
            "AvailabilityZones": self.list_zones(),
            "VPCZoneIdentifier": self.subnets.iter().map(|subnet| subnet.id.as_str()).collect::<Vec<_>>().join(","),
            "CreatedTime": format!("{:.3}", self.created),
            "Instances": instances.collect::<Value>(),
            "Tags": tags.collect::<Value>(),
        })
    }

    fn describe_instance(&self, instance: &Instance) -> Value {
        let state = match instance.state {
            State::Pending => "Pending",
            State::InService => "InService",
            State::Terminating => "Terminating:Wait",
        };
        json!({
            "InstanceId": instance.id,
            "InstanceType": instance.launch_config.instance_type,
            "AvailabilityZone": instance.subnet.zone,
            "LifecycleState": state,
            "HealthStatus": "Healthy",
            "LaunchTemplate": self.describe_template(&instance.launch_config),
            "ProtectedFromScaleIn": false,
        })
    }

    fn describe_template(&self, launch_config: &LaunchConfig) -> Value {
        let version = launch_config.version.to_string();
        json!({"LaunchTemplateId": self.template_id, "LaunchTemplateName": self.template_name, "Version": version})
    }
}
