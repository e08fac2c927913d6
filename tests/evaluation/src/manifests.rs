//! Builds the manifests of a cluster and its pools.

use anyhow::{Context, Result};
use sandbox::aws::{REGION, Scope};
use sandbox::{CLUSTER_LABEL, CapiVersion, MACHINE_POOL, POOL, ReadyCluster, SECRET, merge_json};
use serde_json::{Value, json};

/// The last version with AMIs of both Amazon Linux 2, which is CAPA's default, and AL2023.
pub const KUBERNETES_VERSION: &str = "1.32";
const ENDPOINT: &str = "https://eks.invalid";

/// A Cluster, and the EKS cluster of the same name.
#[derive(Clone, Copy)]
pub struct ClusterFixture<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl ClusterFixture<'_> {
    /// Creates the EKS cluster in `aws`, and returns the manifests of its control plane and its Cluster, both ready.
    pub fn create_eks_cluster(self, aws: &Scope) -> [Value; 2] {
        let Self { namespace, name } = self;
        aws.add_cluster(name, KUBERNETES_VERSION);
        let ready = ReadyCluster { namespace, name, eks_name: name, region: REGION, network: &aws.get_network() };
        let overrides = json!({
            // CAPA's control plane controller is paused, because it needs EKS APIs that are not simulated.
            "metadata": {"annotations": {"cluster.x-k8s.io/paused": "true"}},
            "spec": {"controlPlaneEndpoint": {"host": ENDPOINT, "port": 443}},
        });
        [merge_json(ready.build_control_plane(), overrides), ready.build_cluster(CapiVersion::V1beta2)]
    }

    /// Returns a pool whose node group is also called `name`.
    pub fn build_pool(self, name: &str, spec: Value) -> Value {
        let spec = merge_json(json!({"eksNodegroupName": name, "scaling": {"minSize": 1, "maxSize": 100}}), spec);
        POOL.build_namespaced_object(self.namespace, name, json!({"spec": spec}))
    }

    /// Returns a pool of two nodes that needs no Cluster API object.
    pub fn build_standalone_pool(self, name: &str, spec: Value) -> Value {
        self.build_pool(name, merge_json(json!({"eksClusterName": self.name, "scaling": {"desiredSize": 2}}), spec))
    }

    /// Returns a MachinePool of two replicas that references the pool `name`.
    pub fn build_machine_pool(self, name: &str, bootstrap: Value) -> Value {
        let machine = json!({
            "clusterName": self.name,
            "version": format!("v{KUBERNETES_VERSION}.0"),
            "bootstrap": bootstrap,
            "infrastructureRef": POOL.build_reference(name),
        });
        let spec = json!({"clusterName": self.name, "replicas": 2, "template": {"spec": machine}});
        MACHINE_POOL.build_namespaced_object(
            self.namespace,
            name,
            json!({"metadata": self.build_metadata(), "spec": spec}),
        )
    }

    /// Returns a Secret with the user data that joins an AL2023 node to the cluster.
    pub fn build_bootstrap_secret(self, name: &str) -> Value {
        let user_data = format!(
            "apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster:
    name: {}
    apiServerEndpoint: {ENDPOINT}
    certificateAuthority: c2FuZGJveA==
    cidr: 172.20.0.0/16
",
            self.name
        );
        let fields = json!({"metadata": self.build_metadata(), "stringData": {"value": user_data}});
        SECRET.build_namespaced_object(self.namespace, name, fields)
    }

    /// Returns object metadata with the cluster name label.
    pub fn build_metadata(self) -> Value {
        json!({"labels": {CLUSTER_LABEL: self.name}})
    }
}

/// Returns the id of the AL2023 AMI that EKS recommends.
pub fn get_recommended_ami(aws: &Scope) -> Result<String> {
    let prefix = format!("/aws/service/eks/optimized-ami/{KUBERNETES_VERSION}/amazon-linux-2023/x86_64/standard");
    let name = format!("{prefix}/recommended/image_id");
    let response = aws.call("ssm", "GetParameter", json!({"Name": name}))?;
    let ami_id = response["Parameter"]["Value"].as_str().with_context(|| format!("parameter {name} has no value"))?;
    Ok(ami_id.to_owned())
}

/// Returns a pool spec with a managed launch template. Without `amiType: CUSTOM`, CAPA would send its default AMI type
/// together with a looked-up AMI, which EKS rejects.
pub fn build_managed_template_spec(ami: Value) -> Value {
    json!({"amiType": "CUSTOM", "awsLaunchTemplate": {"instanceType": "t3.large", "ami": ami}})
}
