//! The MachinePool or Machine, the Cluster and the control plane of an object. All are in the object's namespace.

use crate::{
    api::{
        binding::NodegroupLocation,
        diagnostic::{Diagnostic, Reason},
        kind::{Kind, ObjectKey},
        names,
        object::{Meta, Pool},
        parents::{Cluster, ControlPlane, MachineOwner},
    },
    k8s::client::ObjectReader,
};
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Parents {
    pub owner: Option<(ObjectKey, Arc<MachineOwner>)>,
    pub cluster_name: Option<String>,
    pub cluster: Option<Arc<Cluster>>,
    pub control_plane: Option<Arc<ControlPlane>>,
}

impl Parents {
    pub async fn resolve_for_pool(pool: &Pool, objects: &impl ObjectReader) -> kube::Result<Self> {
        let bound_cluster = pool.binding().and_then(|binding| binding.location.capi_cluster.as_deref());
        if pool.spec.is_standalone() && bound_cluster.is_none() {
            return Ok(Self::default());
        }
        // An owner reference counts only if the MachinePool also references this pool.
        let owner = Self::fetch_owner(pool.meta.find_owner(Kind::MachinePool), objects).await?;
        let owner = owner.filter(|(_, owner)| owner.pool_name.as_ref() == Some(&pool.key.name));
        Self::resolve_from_owner(&pool.key, owner, bound_cluster.or(pool.meta.label(names::CLUSTER_LABEL)), objects)
            .await
    }

    pub async fn resolve_for_config(key: &ObjectKey, meta: &Meta, objects: &impl ObjectReader) -> kube::Result<Self> {
        let owner =
            Self::fetch_owner(meta.find_owner(Kind::MachinePool).or_else(|| meta.find_owner(Kind::Machine)), objects)
                .await?;
        Self::resolve_from_owner(key, owner, None, objects).await
    }

    async fn fetch_owner(
        key: Option<ObjectKey>,
        objects: &impl ObjectReader,
    ) -> kube::Result<Option<(ObjectKey, Arc<MachineOwner>)>> {
        let Some(key) = key else { return Ok(None) };
        Ok(objects.get(&key).await?.map(|owner| (key, owner)))
    }

    /// `fallback` names the Cluster when the owner does not exist.
    pub async fn resolve_from_owner(
        key: &ObjectKey,
        owner: Option<(ObjectKey, Arc<MachineOwner>)>,
        fallback: Option<&str>,
        objects: &impl ObjectReader,
    ) -> kube::Result<Self> {
        let cluster_name = owner.as_ref().map(|(_, owner)| owner.cluster_name.as_str()).or(fallback).map(str::to_owned);
        let mut parents = Self { owner, cluster_name, ..Self::default() };
        if let Some(name) = &parents.cluster_name {
            parents.cluster = objects.get(&key.sibling(Kind::Cluster, name)).await?;
        }
        if let Some(name) = parents.cluster.as_ref().and_then(|cluster| cluster.control_plane.as_ref()) {
            parents.control_plane = objects.get(&key.sibling(Kind::ControlPlane, name)).await?;
        }
        Ok(parents)
    }

    pub fn is_paused(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.paused)
    }

    pub fn check_paused(&self, meta: &Meta) -> Option<Diagnostic> {
        let by_cluster = self.is_paused().then(|| "the Cluster is paused".to_owned());
        let by_annotation = meta.is_paused().then(|| format!("the object has the annotation {}", names::PAUSED));
        by_cluster
            .or(by_annotation)
            .map(|cause| Reason::Paused.with_message(format!("{cause}: nothing is changed or deleted")))
    }

    pub fn require_owner(&self) -> Result<&MachineOwner, Diagnostic> {
        let message = "no MachinePool owns this object yet; a pool that is to have none needs spec.eksClusterName";
        self.owner
            .as_ref()
            .map(|(_, owner)| owner.as_ref())
            .ok_or_else(|| Reason::WaitingForOwner.with_message(message))
    }

    /// The region, the EKS cluster and the identity of the Cluster's node groups.
    pub fn resolve_location(&self, nodegroup: String) -> Result<NodegroupLocation, Diagnostic> {
        let name = self.cluster_name.as_deref().unwrap_or_default();
        let report_waiting =
            |cause: &str| Reason::WaitingForControlPlane.with_message(format!("Cluster {name} {cause}"));
        self.cluster.as_ref().ok_or_else(|| report_waiting("does not exist"))?;
        let control_plane =
            self.control_plane.as_ref().ok_or_else(|| report_waiting("has no AWSManagedControlPlane"))?;
        let report_incomplete = || report_waiting("has a control plane without eksClusterName or region");
        Ok(NodegroupLocation {
            region: control_plane.region.clone().ok_or_else(report_incomplete)?,
            cluster: control_plane.eks_cluster_name.clone().ok_or_else(report_incomplete)?,
            nodegroup,
            capi_cluster: Some(name.to_owned()),
            identity: control_plane.identity.clone(),
        })
    }
}
