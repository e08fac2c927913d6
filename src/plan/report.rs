//! What the planner found, for status, Events and `ekspool plan`.

use super::sequence::MembershipChange;
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason, Severity},
        event::Event,
        replacement::{BlockingPodStatus, ReplacementStatus},
        sequence_membership::MembershipStatus,
        status::{AvailableUpdates, PendingRollout, PoolStatus, UpdateRecord, UpdateState},
    },
    model::{
        launch_template::LaunchTemplateData,
        mutation::{CreateNodegroupRequest, FieldChange},
        nodegroup::Nodegroup,
        workload::{DrainProgress, DrainTask},
    },
};
use jiff::Timestamp;

#[derive(Clone, Debug, Default)]
pub enum ObservedNodegroup {
    /// It was not read, or it is not this pool's.
    #[default]
    Unknown,
    Absent,
    Present(Box<Nodegroup>),
}

#[derive(Clone, Debug, Default)]
pub struct PlanReport {
    pub nodegroup: ObservedNodegroup,
    /// Unset unless the list was read completely.
    pub provider_ids: Option<Vec<String>>,
    pub diagnostics: Vec<Diagnostic>,
    pub rollout: Option<UpdateRecord>,
    pub config_update: Option<UpdateRecord>,
    pub pending: Option<PendingRollout>,
    pub membership: MembershipStatus,
    pub available: Option<AvailableUpdates>,
    pub custom_ami_created_at: Option<Timestamp>,
    pub foreign_management_cluster: Option<String>,
    pub replacement: Option<ReplacementStatus>,
    /// What is to be done to the pool's Nodes until the next reconcile.
    pub drain_task: Option<Box<DrainTask>>,
    /// The Auto Scaling groups to poll for instances, if they are not just those of `nodegroup`.
    pub polled_groups: Option<Vec<String>>,
    pub creates_nodegroup: bool,
    /// The node group to create, without its role, launch template and tags.
    pub new_nodegroup: Option<Box<CreateNodegroupRequest>>,
    /// The data of the launch template version that the nodes should run.
    pub template_data: Option<Box<LaunchTemplateData>>,
    pub in_place_changes: Vec<FieldChange>,
    pub rollout_changes: Vec<FieldChange>,
    /// Published when the finalizer is removed.
    pub release_event: Option<Event>,
    /// The earliest time at which a timed wait ends.
    pub recheck_at: Option<Timestamp>,
}

/// A sub-plan's contribution to the report.
#[derive(Clone, Debug)]
pub(super) enum ReportChange {
    Nodegroup(ObservedNodegroup),
    ProviderIds(Vec<String>),
    Rollout(UpdateRecord),
    ConfigUpdate(UpdateRecord),
    Pending(PendingRollout),
    Membership(MembershipChange),
    AvailableAmi(Option<String>),
    AvailableTemplateVersion(Option<i64>),
    CustomAmiCreatedAt(Timestamp),
    ForeignManagementCluster(Option<String>),
    CreatesNodegroup(Option<Box<CreateNodegroupRequest>>),
    TemplateData(Box<LaunchTemplateData>),
    InPlaceChanges(Vec<FieldChange>),
    RolloutChanges(Vec<FieldChange>),
    ReleaseEvent(Event),
    Replacement(Option<ReplacementStatus>),
    ReadyNodes(i32),
    DrainTask(Box<DrainTask>, Box<DrainProgress>),
    PolledGroups(Vec<String>),
}

impl ReportChange {
    pub fn present(nodegroup: &Nodegroup) -> Self {
        Self::Nodegroup(ObservedNodegroup::Present(Box::new(nodegroup.clone())))
    }
}

impl PlanReport {
    /// The report of a reconcile that observed nothing, because of `diagnostic`.
    pub fn from_diagnostic(diagnostic: Diagnostic, status: &PoolStatus) -> Self {
        Self { diagnostics: vec![diagnostic], pending: status.pending.as_deref().cloned(), ..Self::from_status(status) }
    }

    /// The parts of `status` that remain true until a sub-plan reports otherwise.
    pub(super) fn from_status(status: &PoolStatus) -> Self {
        Self {
            rollout: status.update.as_deref().cloned(),
            config_update: status.config_update.as_deref().cloned(),
            available: status.available.clone(),
            replacement: status.replacement.as_deref().cloned(),
            foreign_management_cluster: status.foreign_management_cluster.clone(),
            ..Self::default()
        }
    }

    pub(super) fn apply(&mut self, change: ReportChange) {
        match change {
            ReportChange::Nodegroup(nodegroup) => self.nodegroup = nodegroup,
            ReportChange::ProviderIds(ids) => self.provider_ids = Some(ids),
            ReportChange::Rollout(record) => self.rollout = Some(record),
            ReportChange::ConfigUpdate(record) => self.config_update = Some(record),
            ReportChange::Pending(pending) => self.pending = Some(pending),
            ReportChange::Membership(change) => change.apply_to(&mut self.membership),
            ReportChange::AvailableAmi(ami) => self.available.get_or_insert_default().ami = ami,
            ReportChange::AvailableTemplateVersion(version) => {
                self.available.get_or_insert_default().template_version = version;
            }
            ReportChange::CustomAmiCreatedAt(time) => self.custom_ami_created_at = Some(time),
            ReportChange::ForeignManagementCluster(uid) => self.foreign_management_cluster = uid,
            ReportChange::CreatesNodegroup(request) => (self.creates_nodegroup, self.new_nodegroup) = (true, request),
            ReportChange::TemplateData(data) => self.template_data = Some(data),
            ReportChange::InPlaceChanges(changes) => self.in_place_changes.extend(changes),
            ReportChange::RolloutChanges(changes) => self.rollout_changes = changes,
            ReportChange::ReleaseEvent(event) => self.release_event = Some(event),
            ReportChange::Replacement(status) => self.replacement = status,
            ReportChange::ReadyNodes(count) => {
                self.replacement.iter_mut().for_each(|status| status.ready_nodes = Some(count))
            }
            ReportChange::DrainTask(task, progress) => {
                if !task.drain.is_empty() {
                    self.set_drain_progress(*progress);
                }
                self.drain_task = Some(task);
            }
            ReportChange::PolledGroups(names) => self.polled_groups = Some(names),
        }
    }

    fn set_drain_progress(&mut self, progress: DrainProgress) {
        let Some(status) = &mut self.replacement else { return };
        status.drained_nodes = Some(progress.drained_nodes);
        status.evicted_pods = Some(progress.evicted_pods);
        status.blocking_pods = (progress.blocking_pods.into_iter())
            .map(|blocking| BlockingPodStatus { pod: blocking.pod, budget: blocking.budget, reason: blocking.reason })
            .collect();
    }

    pub(super) fn add_diagnostic(&mut self, diagnostic: Diagnostic) {
        if !self.diagnostics.contains(&diagnostic) {
            self.diagnostics.push(diagnostic);
        }
    }

    pub fn copy_updates_into(&self, status: &mut PoolStatus) {
        status.update = self.rollout.clone().map(Box::new);
        status.config_update = self.config_update.clone().map(Box::new);
    }

    pub fn present_nodegroup(&self) -> Option<&Nodegroup> {
        match &self.nodegroup {
            ObservedNodegroup::Present(nodegroup) => Some(nodegroup),
            ObservedNodegroup::Unknown | ObservedNodegroup::Absent => None,
        }
    }

    /// The rollout of this pool that EKS is running.
    pub fn running_rollout(&self) -> Option<&UpdateRecord> {
        self.rollout.as_ref().filter(|rollout| rollout.state == UpdateState::InProgress)
    }

    pub fn has_severity(&self, severity: Severity) -> bool {
        self.diagnostics.iter().any(|diagnostic| diagnostic.severity() == severity)
    }

    pub fn has_any_reason(&self, reasons: &[Reason]) -> bool {
        self.diagnostics.iter().any(|diagnostic| reasons.contains(&diagnostic.reason))
    }

    pub fn is_up_to_date(&self) -> bool {
        !self.has_severity(Severity::Stalled) && !self.has_severity(Severity::Waiting)
    }
}
