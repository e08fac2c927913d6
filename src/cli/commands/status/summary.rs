//! Reduces a pool's status to a phase, a reason and a next step.

use super::replacement;
pub use crate::model::pool_state::Phase;
use crate::{
    api::{
        diagnostic::Reason,
        object::Pool,
        status::{PoolStatus, UpdateState},
    },
    cli::output::{self, Color},
    k8s::client::ApiClient,
    model::pool_state::PoolState,
    resolve::has_unobserved_parent_edit,
    util::json::get_non_empty,
};
use serde::Serialize;

/// A state that ends `--watch`, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    UpToDate,
    WaitingForPromotion,
    /// Stalled or degraded.
    Failed,
}

impl Outcome {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::UpToDate => 0,
            Self::Failed => 2,
            Self::WaitingForPromotion => 3,
        }
    }
}

impl Phase {
    /// The next step for a pool whose conditions have no reason.
    pub fn default_next_step(self) -> &'static str {
        match self {
            Self::UpToDate => "Nothing to do.",
            Self::RunByCapa => {
                "Add the label ekspool.dev/managed=true to have ekspool manage this pool. If ekspool should have claimed \
                 it at creation, run `ekspool doctor`."
            }
            Self::Progressing | Self::Degraded | Self::Stalled | Self::Unobserved => {
                "Wait for the operator. If the state does not change, run `ekspool doctor`."
            }
        }
    }
}

/// The serialized form is the output of `ekspool status -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub cluster: Option<&'a str>,
    pub phase: Phase,
    /// The condition `Ready`, as `kubectl get` shows it.
    #[serde(rename = "ready")]
    pub is_ready: bool,
    #[serde(rename = "degraded")]
    pub is_degraded: bool,
    pub reason: Option<&'a str>,
    pub message: Option<&'a str>,
    /// What the user can do, or what the pool is waiting for.
    #[serde(rename = "next")]
    pub next_step: Option<String>,
    pub status: &'a PoolStatus,
    /// Only `ekspool rollout promote` or an edit continues the replacement.
    #[serde(skip)]
    pub needs_promotion: bool,
}

impl<'a> Summary<'a> {
    /// Reports a state that ends a watch only if the status also reflects the current state of the pool's parents.
    pub async fn from_pool_and_parents(pool: &'a Pool, client: &ApiClient) -> Self {
        let summary = Self::from_pool(pool);
        if summary.get_exit_code().is_none() {
            return summary;
        }
        match has_unobserved_parent_edit(pool, client).await {
            Ok(true) => Self {
                phase: Phase::Unobserved,
                reason: None,
                message: None,
                next_step: None,
                needs_promotion: false,
                ..summary
            },
            Ok(false) => summary,
            Err(error) => {
                output::print_warning(format_args!(
                    "cannot check whether the status of pool {} reflects its MachinePool and Secrets: {}",
                    pool.key,
                    output::format_error_chain(&error.into())
                ));
                summary
            }
        }
    }

    pub fn from_pool(pool: &'a Pool) -> Self {
        let state = PoolState::from_pool(pool);
        let bound_cluster = pool.binding().map(|binding| binding.location.cluster.as_str());
        Self {
            namespace: &pool.key.namespace,
            name: &pool.key.name,
            cluster: bound_cluster.or(get_non_empty(&pool.spec.eks_cluster_name)),
            phase: state.phase,
            is_ready: state.is_ready,
            is_degraded: state.is_degraded,
            reason: state.condition.and_then(|condition| condition.reason.as_deref()),
            message: state.condition.and_then(|condition| condition.message.as_deref()),
            next_step: state.reason().map(|reason| describe_next_step(pool, reason)),
            status: &pool.status,
            needs_promotion: state.needs_promotion,
        }
    }

    /// The exit code of `ekspool status --watch`, if this state ends the watch.
    pub fn get_exit_code(&self) -> Option<u8> {
        self.get_outcome().map(Outcome::exit_code)
    }

    pub fn get_outcome(&self) -> Option<Outcome> {
        match self.phase {
            Phase::UpToDate => Some(Outcome::UpToDate),
            Phase::Stalled | Phase::Degraded => Some(Outcome::Failed),
            Phase::Progressing if self.needs_promotion => Some(Outcome::WaitingForPromotion),
            Phase::Progressing | Phase::Unobserved | Phase::RunByCapa => None,
        }
    }

    pub fn format_state(&self) -> String {
        let replacement_progress = self.status.replacement.as_deref().and_then(replacement::get_phase_progress);
        let state = match (self.phase, self.reason, self.get_rollout_progress().or(replacement_progress)) {
            (Phase::Stalled | Phase::Degraded, Some(reason), _) if reason != self.phase.to_string() => {
                format!("{}:{reason}", self.phase)
            }
            (_, Some(reason), Some((completed, total))) => format!("{reason}:{completed}/{total}"),
            (_, Some(reason), None) => reason.to_owned(),
            (phase, None, _) => phase.to_string(),
        };
        if self.is_degraded && self.phase != Phase::Degraded { format!("{state},Degraded") } else { state }
    }

    pub fn format_state_with_message(&self) -> String {
        match self.message {
            Some(message) => format!("{} ({message})", self.format_state()),
            None => self.format_state(),
        }
    }

    /// The number of nodes that the running rollout has replaced, and the total that it must replace.
    pub fn get_rollout_progress(&self) -> Option<(i32, i32)> {
        let rollout = self.status.running_rollout().filter(|rollout| rollout.state == UpdateState::InProgress)?;
        Some((rollout.replaced.unwrap_or_default(), rollout.nodes?))
    }

    pub fn color(&self) -> Color {
        match self.phase {
            Phase::UpToDate => Color::Green,
            Phase::Stalled | Phase::Degraded => Color::Red,
            Phase::Progressing | Phase::Unobserved => Color::Yellow,
            Phase::RunByCapa => Color::Default,
        }
    }
}

fn describe_next_step(pool: &Pool, reason: Reason) -> String {
    match &pool.status.foreign_management_cluster {
        Some(owner) if reason == Reason::NodegroupNotOwned => format!(
            "To transfer the node group from management cluster {owner} to this one, run `ekspool takeover {} -n {}`.",
            pool.key.name, pool.key.namespace
        ),
        _ => reason.explanation().to_owned(),
    }
}
