//! Runs `ekspool plan` before every edit, and checks that the controller then does what the plan predicted.
//!
//! A prediction applies until the pool's next edit, or until a change that no manifest expresses. Meanwhile the
//! controller must perform no other operation, and once the pool is up to date it must have performed all of them.
//! At the end of a scenario each prediction has either matched or been counted under a `SkipReason`.

use super::{
    POOL, TestEnvironment,
    cli::{CommandOutput, run_command},
    comparison::{Comparison, Prediction, SkipReason},
    operation::{self, Operation},
    wait_until,
};
use jiff::Timestamp;
use kube::{Api, api::DynamicObject};
use sandbox::aws::{ACCOUNT, Call, OBSERVER_KEY};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard},
};

/// The operator flags that change what `ekspool plan` predicts.
const PLAN_FLAGS: [&str; 2] = ["--create-roles", "--allow-additional-policies"];

pub struct Predictions {
    plan_flags: Vec<String>,
    /// Every prediction of the scenario, oldest first.
    records: Mutex<Vec<PredictionRecord>>,
}

#[derive(Clone)]
struct PredictionRecord {
    namespace: String,
    pool_name: String,
    prediction: Prediction,
    /// The range of the AWS call log that the prediction applies to.
    start_index: usize,
    end_index: Option<usize>,
    has_matched: bool,
    /// The scenario saw the pool wait for a reason that the plan names.
    has_predicted_wait: bool,
}

impl PredictionRecord {
    fn close(&mut self, end_index: usize, reason: SkipReason) {
        self.end_index.get_or_insert(end_index);
        self.prediction.end_reason.get_or_insert(reason);
    }
}

impl Predictions {
    pub fn for_operator(operator_args: &[String]) -> Self {
        let plan_flags = operator_args.iter().filter(|arg| PLAN_FLAGS.contains(&arg.as_str())).cloned().collect();
        Self { plan_flags, records: Mutex::default() }
    }

    fn lock_records(&self) -> MutexGuard<'_, Vec<PredictionRecord>> {
        self.records.lock().unwrap()
    }

    fn find_latest(&self, namespace: &str, pool_name: &str) -> Option<usize> {
        self.lock_records().iter().rposition(|record| record.namespace == namespace && record.pool_name == pool_name)
    }
}

impl TestEnvironment {
    /// Runs `ekspool plan` with `plan_args` and the result of `build_manifests` as stdin, and then runs `edit`.
    pub(super) async fn apply_with_prediction<T>(
        &self,
        plan_args: &[&str],
        build_manifests: impl AsyncFn() -> String,
        edit: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let (output, start_index) = loop {
            let start_index = self.aws.call_count();
            let output = self.run_plan(plan_args, &build_manifests().await).await;
            let concurrent_calls = self.aws.list_calls_since(start_index);
            let is_outdated = concurrent_calls.iter().any(|call| is_mutation_of_planned_pool(&output, call));
            if !is_outdated {
                break (output, start_index);
            }
        };
        let result = edit.await;
        let edited_at = Timestamp::now();
        match &result {
            Err(error) if is_connection_error(error) => {}
            Err(rejection) => assert_eq!(output.code, 1, "the edit was rejected with {rejection}; plan: {output:?}"),
            Ok(_) => {
                assert_eq!(output.stderr, "", "the edit was accepted, but `ekspool plan` reported an error");
                for plan in output.parse_json().as_array().unwrap() {
                    self.record_prediction(plan, start_index, edited_at).await;
                }
            }
        }
        result
    }

    async fn run_plan(&self, plan_args: &[&str], manifests: &str) -> CommandOutput {
        // A user who edits a pool in another account plans with credentials for that account.
        let object: Value = serde_json::from_str(manifests).unwrap_or_default();
        let arn = object["status"]["nodegroup"]["arn"].as_str();
        let account = arn.and_then(|arn| arn.split(':').nth(4)).unwrap_or(ACCOUNT);
        let access_key = format!("{OBSERVER_KEY}{account}");
        self.aws.add_access_key(&access_key, account);
        let mut command = self.build_cli_command(&[&["plan", "-o", "json"], plan_args].concat());
        run_command(command.args(&self.predictions.plan_flags).env("AWS_ACCESS_KEY_ID", access_key), manifests).await
    }

    async fn record_prediction(&self, plan: &Value, start_index: usize, edited_at: Timestamp) {
        let pool_name = plan["name"].as_str().unwrap().to_owned();
        let mut outstanding = BTreeSet::new();
        if let Some(index) = self.predictions.find_latest(&self.namespace, &pool_name) {
            self.predictions.lock_records()[index].close(start_index, SkipReason::Superseded);
            let (_, pool) = self.compare_prediction(index).await;
            let previous = self.predictions.lock_records()[index].clone();
            let performed = self.list_calls(&previous, &pool).iter().flat_map(Operation::list_performed).collect();
            outstanding = &Operation::list_predicted(&previous.prediction.plan) - &performed;
        }
        let pool = self.get(POOL, &pool_name).await;
        let is_replacement = plan["replacement"].is_object() || pool["status"]["replacement"].is_object();
        self.predictions.lock_records().push(PredictionRecord {
            namespace: self.namespace.clone(),
            pool_name,
            prediction: Prediction { plan: plan.clone(), edited_at, outstanding, is_replacement, end_reason: None },
            start_index,
            end_index: None,
            has_matched: false,
            has_predicted_wait: false,
        });
    }

    /// Ends every prediction. Call it before a change that no manifest expresses, and so no plan has seen.
    pub fn close_predictions(&self) {
        for record in self.predictions.lock_records().iter_mut() {
            record.close(self.aws.call_count(), SkipReason::Closed);
        }
    }

    /// Checks the latest prediction for pool `name` against what the controller has done so far.
    pub(super) async fn assert_prediction(&self, name: &str) {
        if let Some(index) = self.predictions.find_latest(&self.namespace, name) {
            self.wait_for_comparison(index).await;
        }
    }

    /// Records whether the latest prediction for pool `name` names the `reason` for which the pool waits.
    pub(super) fn compare_wait_reason(&self, name: &str, reason: &str) {
        if let Some(index) = self.predictions.find_latest(&self.namespace, name) {
            let record = &mut self.predictions.lock_records()[index];
            record.has_predicted_wait |= record.prediction.has_note(reason);
        }
    }

    /// Asserts that every prediction has matched or has a `SkipReason`, and that the scenario did not skip all.
    pub(super) async fn assert_predictions_compared(&self) {
        let record_count = self.predictions.lock_records().len();
        let mut skip_counts = BTreeMap::<SkipReason, usize>::new();
        for index in 0..record_count {
            let mut record = self.predictions.lock_records()[index].clone();
            let is_latest = self.predictions.find_latest(&record.namespace, &record.pool_name) == Some(index);
            // `record_prediction` has checked the calls of an earlier prediction, against the pool as it was then.
            let comparison = match record.prediction.end_reason {
                Some(reason) if !is_latest => Comparison::Skipped(reason),
                _ => self.wait_for_comparison(index).await,
            };
            record.has_matched |= comparison == Comparison::Matched;
            match comparison {
                _ if record.has_matched => {}
                Comparison::Skipped(_) if record.has_predicted_wait => {}
                Comparison::Skipped(reason) => *skip_counts.entry(reason).or_default() += 1,
                _ => {
                    let (plan, pool) = (&record.prediction.plan, self.get_predicted_pool(&record).await);
                    let is_predicted = record.prediction.predicts_wait_reason(&pool);
                    assert!(is_predicted, "plan {plan} does not predict the final status {}", pool["status"]);
                }
            }
        }
        let skip_count: usize = skip_counts.values().sum();
        let summary = format!("{skip_count} of {record_count} predictions were skipped: {skip_counts:?}");
        eprintln!("{summary}");
        assert!(record_count == 0 || skip_count < record_count, "no prediction was compared: {summary}");
    }

    /// Polls while the pool's status contradicts the prediction, because it may predate the edit of a parent.
    async fn wait_for_comparison(&self, index: usize) -> Comparison {
        let plan = self.predictions.lock_records()[index].prediction.plan.clone();
        wait_until(&format!("the pool to match plan {plan}"), async || match self.compare_prediction(index).await {
            (Comparison::StatusDiffers, pool) => Err((self.list_mutation_actions(), pool["status"].to_string())),
            (comparison, _) => Ok(comparison),
        })
        .await
    }

    /// Returns the comparison and the pool that it used. Panics on a mutation that the plan does not contain.
    async fn compare_prediction(&self, index: usize) -> (Comparison, Value) {
        let record = self.predictions.lock_records()[index].clone();
        let pool = self.get_predicted_pool(&record).await;
        let comparison = record.prediction.compare(&self.list_calls(&record, &pool), &pool);
        if let Comparison::UnpredictedCall(call) = &comparison {
            panic!("the controller sent {call}, which is not in plan {}", record.prediction.plan);
        }
        self.predictions.lock_records()[index].has_matched |= comparison == Comparison::Matched;
        (comparison, pool)
    }

    async fn get_predicted_pool(&self, record: &PredictionRecord) -> Value {
        let pools =
            Api::<DynamicObject>::namespaced_with(self.client.clone(), &record.namespace, &POOL.to_api_resource());
        json!(pools.get_opt(&record.pool_name).await.unwrap())
    }

    /// Lists the successful mutations of `pool`'s resources in the range of the call log that `record` applies to.
    fn list_calls(&self, record: &PredictionRecord, pool: &Value) -> Vec<Call> {
        let mut calls = self.aws.list_calls_since(record.start_index);
        if let Some(end_index) = record.end_index {
            calls.truncate(end_index.saturating_sub(record.start_index));
        }
        calls.retain(|call| operation::is_mutation_of_pool(pool, call));
        calls
    }
}

/// Scenarios name node groups and launch templates after their pools.
fn is_mutation_of_planned_pool(plan_output: &CommandOutput, call: &Call) -> bool {
    let plans: Vec<Value> = serde_json::from_str(&plan_output.stdout).unwrap_or_default();
    let request = call.request.to_string();
    operation::is_successful_mutation(call) && plans.iter().any(|plan| request.contains(plan["name"].as_str().unwrap()))
}

/// Whether the API server or a webhook was unreachable, so that the edit was neither accepted nor rejected.
fn is_connection_error(error: &str) -> bool {
    ["failed calling webhook", "ServiceError", "HyperError"].iter().any(|text| error.contains(text))
}
