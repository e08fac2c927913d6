//! Detects cluster-autoscaler's `clusterapi` provider, which cannot scale a managed node group correctly.

use crate::api::{
    diagnostic::{Diagnostic, Reason},
    names,
    parents::{self, MachineOwner},
};

pub(super) fn check_autoscaler_provider(owner: &MachineOwner) -> Option<Diagnostic> {
    if !owner.uses_cluster_api_autoscaler {
        return None;
    }
    let (consequence, advice) = if owner.is_autoscaled {
        let consequence =
            format!("its changes to spec.replicas are reverted because of {}", names::REPLICAS_MANAGED_BY);
        (consequence, String::new())
    } else {
        let consequence = "a managed node group has no Machines, so a scale-down fails or terminates a node that was \
                           not drained";
        (consequence.to_owned(), format!(", and add the annotation {}", names::REPLICAS_MANAGED_BY))
    };
    Some(Reason::NoEffect.with_message(format!(
        "the MachinePool has the annotation {} for cluster-autoscaler's clusterapi provider, but {consequence}: \
         run cluster-autoscaler with --cloud-provider=aws, remove the provider's annotations{advice}",
        parents::AUTOSCALER_MAX_SIZE
    )))
}
