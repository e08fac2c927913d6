//! The work that only the leader does.

use super::{
    context::Context,
    drain, instance_poll, owner,
    reconcilers::{ClusterReconciler, EksConfigReconciler, PoolReconciler},
    sequence,
};
use crate::k8s::{capa_exemption, crd_guard};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// Reconciles whenever this process holds the Lease. Returns after `shutdown`.
pub async fn run_while_leader(context: Arc<Context>, shutdown: CancellationToken) {
    let (term_context, term_shutdown) = (context.clone(), shutdown.clone());
    let lead = move || run_term(term_context.clone(), term_shutdown.clone());
    context.lease_thread.run_as_leader(context.lease.clone(), shutdown, lead).await;
}

/// Aborts and restarts the leader's tasks whenever objects move between this installation and an overlapping one.
async fn run_term(context: Arc<Context>, shutdown: CancellationToken) {
    let mut exclusions = context.overlap.subscribe_to_exclusions();
    let mut may_have_other_manager = !context.overlap.list_overlapping().is_empty();
    loop {
        let run_after_handover = async {
            if may_have_other_manager {
                shutdown.run_until_cancelled(tokio::time::sleep(context.overlap.handover_delay)).await;
            }
            if !shutdown.is_cancelled() {
                run_leader_tasks(context.clone(), shutdown.clone()).await;
            }
        };
        tokio::select! {
            biased;
            Ok(()) = exclusions.changed() => {}
            () = run_after_handover => return,
        }
        may_have_other_manager = true;
    }
}

async fn run_leader_tasks(context: Arc<Context>, shutdown: CancellationToken) {
    // Only the queues return. The notifier is polled first, so that it is open before the first reconcile.
    tokio::select! {
        biased;
        () = owner::run_notifier(&context) => {}
        () = run_queues(&context, &shutdown) => {}
        () = instance_poll::poll_instances(&context) => {}
        () = drain::run_drains(&context) => {}
        () = sequence::run_sequences(&context) => {}
        () = evict_cache_entries(&context) => {}
        () = crd_guard::keep_crds_extended(&context.client.0) => {}
        () = capa_exemption::reconcile_exemption(&context.client.0, &context.config.capa_exemption) => {}
    }
}

async fn run_queues(context: &Arc<Context>, shutdown: &CancellationToken) {
    tokio::join!(
        context.queues.pools.run(PoolReconciler(context.clone()), shutdown),
        context.queues.eks_configs.run(EksConfigReconciler(context.clone()), shutdown),
        context.queues.clusters.run(ClusterReconciler(context.clone()), shutdown),
    );
}

/// Never returns.
async fn evict_cache_entries(context: &Context) {
    loop {
        context.cache.evict_unused_entries();
        tokio::time::sleep(context.config.cache_eviction_interval).await;
    }
}
