//! Pure planning for a workload cluster: which Nodes to cordon, which pods to evict, and whether they can run elsewhere.

mod batches;
mod budgets;
mod evictions;
mod fit;
mod node_state;
mod node_summary;
mod owners;
mod placement;
mod pod_class;
mod progress;
#[cfg(test)]
mod tests;
mod view;
mod workloads;

pub use node_summary::summarize_nodes;
pub use placement::check_placement;
pub use pod_class::list_remaining_pods;
pub use progress::{DrainPlan, plan_drain};
pub use view::DrainInput;
