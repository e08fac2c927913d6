//! Compares one prediction of `ekspool plan` with the AWS call log and the pool's status. It performs no I/O.

use super::{get_condition, operation::Operation};
use jiff::{SignedDuration, Timestamp};
use sandbox::aws::Call;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Reasons that depend on the operator's credentials, on a mutation's result or on another pool's progress.
/// `ekspool plan` runs with the caller's credentials and before any mutation, so it cannot predict them.
const UNPREDICTABLE_REASONS: [&str; 15] = [
    "AccessDenied",
    "AwsRefused",
    "AwsUnavailable",
    "CreateFailed",
    "DeleteFailed",
    "IdentityRefused",
    "ReplacementFailed",
    "RetryBackoff",
    "RollLimit",
    "Unhealthy",
    "UpdateFailed",
    "VersionFailedElsewhere",
    "WaitingForCanary",
    "WorkloadAccessDenied",
    "WorkloadClusterUnreachable",
];
/// How long after an edit a reconcile that started before it may still mutate AWS.
const RACE_WINDOW: SignedDuration = SignedDuration::from_secs(1);

/// Why the controller was not required to perform every predicted operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    /// The scenario edited the pool again. The next prediction contains the remaining operations.
    Superseded,
    /// The scenario made a change that no manifest expresses, and called `close_predictions`.
    Closed,
    /// The plan has `partial: true`.
    PartialPlan,
    /// The pool reports one of `UNPREDICTABLE_REASONS`.
    UnpredictableReason,
    /// The controller started an operation of the previous edit between the plan and this edit.
    LostRace,
    /// The pool does not exist, or CAPA manages it although the plan did not report that.
    PoolNotManaged,
}

#[derive(Debug, PartialEq)]
pub enum Comparison {
    Matched,
    Skipped(SkipReason),
    /// The pool is neither up to date nor stalled, or its status describes an earlier generation.
    InProgress,
    /// The status contradicts the plan. It may predate the edit of a parent, so a later comparison can still match.
    StatusDiffers,
    /// The controller sent a mutation that the plan does not contain.
    UnpredictedCall(String),
}

#[derive(Clone)]
pub struct Prediction {
    /// One entry of `ekspool plan -o json`.
    pub plan: Value,
    pub edited_at: Timestamp,
    /// The operations of the previous prediction that the controller had not performed when this plan was made.
    pub outstanding: BTreeSet<Operation>,
    /// The plan starts a replacement of the node group, or one is in progress.
    pub is_replacement: bool,
    /// Why later calls and the pool's status are outside this prediction.
    pub end_reason: Option<SkipReason>,
}

impl Prediction {
    /// `calls` are the successful mutations of `pool`'s resources while the prediction applied.
    pub fn compare(&self, calls: &[Call], pool: &Value) -> Comparison {
        if let Some(comparison) = self.check_calls(calls) {
            return comparison;
        }
        if let Some(reason) = self.end_reason {
            return Comparison::Skipped(reason);
        }
        if pool["metadata"]["labels"]["ekspool.dev/managed"] != "true" {
            let is_predicted = !pool.is_null() && self.has_note("PoolRunByCapa");
            return if is_predicted { Comparison::Matched } else { Comparison::Skipped(SkipReason::PoolNotManaged) };
        }
        if self.is_partial() {
            return Comparison::Skipped(SkipReason::PartialPlan);
        }
        if pool["status"]["observedGeneration"] != pool["metadata"]["generation"] {
            return Comparison::InProgress;
        }
        self.compare_status(calls, pool)
    }

    /// Whether the plan names the reason for which `pool` is not up to date, such as `Paused` or `Held`.
    pub fn predicts_wait_reason(&self, pool: &Value) -> bool {
        get_condition(pool, "UpToDate")["reason"].as_str().is_some_and(|reason| self.has_note(reason))
    }

    fn is_partial(&self) -> bool {
        self.plan["partial"] == true
    }

    pub fn has_note(&self, reason: &str) -> bool {
        self.plan["notes"].as_array().unwrap().iter().any(|note| note["reason"] == reason)
    }

    /// Returns `None` if the plan accounts for every call.
    fn check_calls(&self, calls: &[Call]) -> Option<Comparison> {
        if self.is_partial() {
            return None;
        }
        let predicted = Operation::list_predicted(&self.plan);
        for call in calls {
            let mut unpredicted = Operation::list_performed(call);
            unpredicted.retain(|operation| !predicted.contains(operation) && !self.is_part_of_creation(operation));
            unpredicted.retain(|operation| !(self.is_replacement && operation.is_part_of_replacement()));
            let is_in_race_window = call.at < self.edited_at + RACE_WINDOW;
            if is_in_race_window && unpredicted.iter().any(|operation| self.outstanding.contains(operation)) {
                return Some(Comparison::Skipped(SkipReason::LostRace));
            }
            if !unpredicted.is_empty() || !self.matches_rollout_target(call) {
                return Some(Comparison::UnpredictedCall(format!("{} {}", call.action, call.request)));
            }
        }
        None
    }

    /// A plan with action `create` does not list the role, the tags and the lifecycle hooks of the new node group.
    fn is_part_of_creation(&self, operation: &Operation) -> bool {
        self.plan["action"] == "create"
            && match operation {
                Operation::Create | Operation::Change(_) => true,
                Operation::Delete => self.has_note("CreateFailed") || self.has_note("DeleteFailed"),
                Operation::Rollout | Operation::Set(..) => false,
            }
    }

    /// Whether `call`, if it starts a rollout, requests the versions that the plan names.
    fn matches_rollout_target(&self, call: &Call) -> bool {
        if call.action != "UpdateNodegroupVersion" {
            return true;
        }
        let template_version = call.request["launchTemplate"]["version"].as_str();
        let template_version = json!(template_version.and_then(|version| version.parse::<i64>().ok()));
        let changes = self.plan["changes"].as_array().unwrap().iter();
        changes.filter(|change| !change["to"].is_null()).all(|change| match change["field"].as_str().unwrap() {
            "launchTemplate.version" => template_version == change["to"],
            field @ ("version" | "releaseVersion") => call.request[field] == change["to"],
            _ => true,
        })
    }

    fn compare_status(&self, calls: &[Call], pool: &Value) -> Comparison {
        let plan = &self.plan;
        let (stalled, up_to_date) = (get_condition(pool, "Stalled"), get_condition(pool, "UpToDate"));
        let is_stalled = stalled["status"] == "True";
        let is_rejected = plan["action"] == "refused" || plan["alreadyStalled"] == true;
        if up_to_date["status"] == "True" {
            let mut performed: BTreeSet<_> = calls.iter().flat_map(Operation::list_performed).collect();
            let is_replaced = self.is_replacement && performed.contains(&Operation::Delete);
            if is_replaced {
                performed.insert(Operation::Rollout);
            }
            let is_complete = Operation::list_predicted(plan).is_subset(&performed);
            let node_count = if is_replaced { &pool["status"]["replicas"] } else { &pool["status"]["update"]["nodes"] };
            let has_node_count = plan["action"] != "replace" || plan["nodes"] == *node_count;
            let is_match = !is_rejected && is_complete && has_node_count;
            return if is_match { Comparison::Matched } else { Comparison::StatusDiffers };
        }
        let reason = if is_stalled { &stalled["reason"] } else { &up_to_date["reason"] };
        if is_stalled && is_rejected {
            Comparison::Matched
        } else if UNPREDICTABLE_REASONS.iter().any(|unpredictable| reason == unpredictable) {
            Comparison::Skipped(SkipReason::UnpredictableReason)
        } else if is_stalled {
            Comparison::StatusDiffers
        } else {
            Comparison::InProgress
        }
    }
}

mod tests {
    use super::*;

    fn build_prediction(action: &str, changes: Value) -> Prediction {
        let plan = json!({"action": action, "partial": false, "changes": changes, "notes": []});
        Prediction {
            plan,
            edited_at: Timestamp::UNIX_EPOCH,
            outstanding: BTreeSet::new(),
            is_replacement: false,
            end_reason: None,
        }
    }

    fn build_pool(condition_type: &str, status: &str, reason: &str) -> Value {
        let conditions = json!([{"type": condition_type, "status": status, "reason": reason}]);
        json!({"metadata": {"labels": {"ekspool.dev/managed": "true"}}, "status": {"conditions": conditions}})
    }

    fn build_call(action: &str, request: Value) -> Call {
        Call {
            service: "eks".into(),
            action: action.into(),
            request,
            error: None,
            account: String::new(),
            region: String::new(),
            access_key: String::new(),
            mutating: true,
            replay: false,
            at: Timestamp::UNIX_EPOCH,
        }
    }

    #[test]
    fn prediction_matches_only_when_exactly_its_operations_were_performed() {
        let prediction = build_prediction("update", json!([{"field": "maxSize", "to": 7}]));
        let resize = |size: u32| build_call("UpdateNodegroupConfig", json!({"scalingConfig": {"maxSize": size}}));
        let pool = build_pool("UpToDate", "True", "UpToDate");
        assert_eq!(prediction.compare(&[resize(7)], &pool), Comparison::Matched);
        assert_eq!(prediction.compare(&[], &pool), Comparison::StatusDiffers);
        assert!(matches!(prediction.compare(&[resize(8)], &pool), Comparison::UnpredictedCall(_)));
    }

    #[test]
    fn creation_does_not_cover_a_deletion_or_a_rollout() {
        let (prediction, pool) = (build_prediction("create", json!([])), build_pool("UpToDate", "True", "UpToDate"));
        for action in ["DeleteNodegroup", "UpdateNodegroupVersion"] {
            let calls = ["CreateNodegroup", action].map(|action| build_call(action, json!({})));
            assert!(matches!(prediction.compare(&calls, &pool), Comparison::UnpredictedCall(_)), "{action}");
        }
    }

    #[test]
    fn pool_that_is_not_up_to_date_never_matches_an_accepted_plan() {
        let prediction = build_prediction("none", json!([]));
        for (pool, expected) in [
            (build_pool("UpToDate", "False", "Paused"), Comparison::InProgress),
            (build_pool("Stalled", "True", "InvalidSpec"), Comparison::StatusDiffers),
            (build_pool("Stalled", "True", "AccessDenied"), Comparison::Skipped(SkipReason::UnpredictableReason)),
            (Value::Null, Comparison::Skipped(SkipReason::PoolNotManaged)),
        ] {
            assert_eq!(prediction.compare(&[], &pool), expected, "{pool}");
        }
    }
}
