//! Whether a pool is the object that its binding belongs to, and whether its deletion was meant to delete nodes.
//!
//! The deletion of an object does not always imply an intent to delete nodes. Every read here bypasses the cache.

use crate::{
    api::{
        kind::{Kind, ObjectKey},
        object::{Meta, Pool},
    },
    model::{desired::ReleaseCause, nodegroup::NodegroupState},
};
use jiff::{SignedDuration, Timestamp};

/// An owner of a kind that ekspool cannot read is presumed valid once the garbage collector has had this long.
const GARBAGE_COLLECTION_DELAY: SignedDuration = SignedDuration::from_mins(5);

pub trait MetadataReader: Sync {
    fn read_uncached_metadata(&self, key: &ObjectKey) -> impl Future<Output = kube::Result<Option<Meta>>> + Send;
}

#[derive(Clone, Debug, Default)]
pub struct Intent {
    /// Set for a pool that is being deleted and whose node group must be kept.
    pub release_cause: Option<ReleaseCause>,
    /// The binding may record the pool's UID: the garbage collector will not delete the pool for a stale owner.
    pub may_record_uid: bool,
}

pub async fn read_intent(pool: &Pool, reader: &impl MetadataReader, now: Timestamp) -> kube::Result<Intent> {
    if pool.meta.is_deleting() {
        return Ok(Intent { release_cause: find_release_cause(pool, reader).await?, may_record_uid: false });
    }
    if pool.is_original() {
        return Ok(Intent { release_cause: None, may_record_uid: true });
    }
    let may_record_uid = match check_owner_chain(pool, reader).await? {
        OwnerChain::Resolved => true,
        OwnerChain::Unverifiable => {
            let age = pool.meta.creation_timestamp.map(|created_at| now.duration_since(created_at));
            pool.binding().is_none() || age >= Some(GARBAGE_COLLECTION_DELAY)
        }
        OwnerChain::Incomplete | OwnerChain::Stale => false,
    };
    Ok(Intent { release_cause: None, may_record_uid })
}

async fn find_release_cause(pool: &Pool, reader: &impl MetadataReader) -> kube::Result<Option<ReleaseCause>> {
    if pool.spec.is_retained() {
        return Ok(Some(ReleaseCause::RetainPolicy));
    }
    if pool.spec.deletion_protection == Some(true) {
        return Ok(Some(ReleaseCause::DeletionProtection));
    }
    let is_copy = match pool.binding() {
        Some(_) => !pool.is_original(),
        None => check_owner_chain(pool, reader).await? == OwnerChain::Stale,
    };
    if is_copy {
        return Ok(Some(ReleaseCause::Copy));
    }
    let state = pool.status.nodegroup.as_ref().and_then(|nodegroup| nodegroup.state.parse().ok());
    if state == Some(NodegroupState::Deleting) && pool.binding().is_some_and(|binding| binding.deletion_requested) {
        return Ok(None);
    }
    // Deleting the CRD of an owner deletes the pool too.
    let kinds: &[Kind] =
        if pool.spec.is_standalone() { &[Kind::Pool] } else { &[Kind::Pool, Kind::MachinePool, Kind::Cluster] };
    for kind in kinds {
        let crd = reader.read_uncached_metadata(&Kind::CustomResourceDefinition.key("", &kind.crd_name())).await?;
        if crd.is_none_or(|crd| crd.is_deleting()) {
            return Ok(Some(ReleaseCause::CrdDeletion(kind.crd_name())));
        }
    }
    if pool.spec.is_standalone() {
        let namespace = reader.read_uncached_metadata(&Kind::Namespace.key("", &pool.key.namespace)).await?;
        if namespace.is_none_or(|namespace| namespace.is_deleting()) {
            return Ok(Some(ReleaseCause::NamespaceDeletion(pool.key.namespace.clone())));
        }
    }
    Ok(None)
}

/// The state of the owner references from a pool up to its Cluster, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum OwnerChain {
    Resolved,
    /// An owner is of a kind that ekspool cannot read.
    Unverifiable,
    /// An owner is missing or is being deleted.
    Incomplete,
    /// An owner exists with another UID than its reference has.
    Stale,
}

async fn check_owner_chain(pool: &Pool, reader: &impl MetadataReader) -> kube::Result<OwnerChain> {
    let lacks_owner = !pool.spec.is_standalone() && pool.meta.find_owner(Kind::MachinePool).is_none();
    let (own_chain, machine_pools) = check_owners(&pool.meta, reader).await?;
    let mut chain = own_chain.max(if lacks_owner { OwnerChain::Incomplete } else { OwnerChain::Resolved });
    for machine_pool in machine_pools {
        chain = chain.max(check_owners(&machine_pool, reader).await?.0);
    }
    Ok(chain)
}

/// Also returns the MachinePools among the owners.
async fn check_owners(object: &Meta, reader: &impl MetadataReader) -> kube::Result<(OwnerChain, Vec<Meta>)> {
    let (mut chain, mut machine_pools) = (OwnerChain::Resolved, Vec::new());
    for reference in &object.owner_references {
        let Some(kind) = [Kind::MachinePool, Kind::Cluster].into_iter().find(|kind| reference.is_kind(*kind)) else {
            chain = chain.max(OwnerChain::Unverifiable);
            continue;
        };
        let owner = reader.read_uncached_metadata(&kind.key(&object.namespace, &reference.name)).await?;
        chain = chain.max(match &owner {
            Some(owner) if owner.uid != reference.uid => OwnerChain::Stale,
            Some(owner) if !owner.is_deleting() => OwnerChain::Resolved,
            _ => OwnerChain::Incomplete,
        });
        if kind == Kind::MachinePool {
            machine_pools.extend(owner);
        }
    }
    Ok((chain, machine_pools))
}
