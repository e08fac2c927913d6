//! One simulated kubelet for all Nodes. It reports the status of bound pods, and removes terminating ones.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::{ResourceExt, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::node_manifest::ARCHITECTURE_LABEL;
use super::pod::PodSummary;
use super::simulation::{REQUEST_CONCURRENCY, Simulation, ignore_not_found};
use super::{
    ARCHITECTURE_ANNOTATION, EXIT_CODE_ANNOTATION, READY_ANNOTATION, START_DELAY_ANNOTATION, STOP_DELAY_ANNOTATION,
};

/// For a pod that waits for its Node or a volume, or whose request has failed.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const SIGTERM_EXIT_CODE: i32 = 143;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Transition {
    Start,
    Stop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ContainerState {
    Ready,
    NotReady,
    CrashLoop,
    Exited(i32),
}

struct Kubelet {
    simulation: Arc<Simulation>,
    /// When each transition in progress ends, by pod UID.
    deadlines: Mutex<HashMap<(Option<String>, Transition), Instant>>,
}

pub async fn run(controller: Controller<PodSummary>, simulation: Arc<Simulation>) {
    controller
        .with_config(controller::Config::default().concurrency(REQUEST_CONCURRENCY))
        .run(
            |pod, kubelet| async move { kubelet.reconcile(&pod).await },
            |pod, error, kubelet| {
                kubelet.simulation.log_error(&format!("reconciling pod {}", pod.name_any()), error);
                Action::requeue(RETRY_INTERVAL)
            },
            Arc::new(Kubelet { simulation, deadlines: Mutex::default() }),
        )
        .for_each(|_| async {})
        .await;
}

impl Kubelet {
    async fn reconcile(&self, pod: &PodSummary) -> Result<Action> {
        let simulation = &*self.simulation;
        if simulation.is_node_terminated(&pod.spec.node_name) {
            return self.remove_pod(pod).await;
        }
        if pod.is_terminating() {
            return match self.get_remaining_delay(pod, Transition::Stop) {
                Some(delay) => Ok(Action::requeue(delay)),
                None => self.remove_pod(pod).await,
            };
        }
        if pod.is_finished() {
            return Ok(Action::await_change());
        }
        let is_pending = pod.status.phase == "Pending";
        if is_pending {
            if !simulation.is_node_ready(&pod.spec.node_name) || !simulation.volumes.attach(simulation, pod).await? {
                return Ok(Action::requeue(RETRY_INTERVAL));
            }
            if let Some(delay) = self.get_remaining_delay(pod, Transition::Start) {
                return Ok(Action::requeue(delay));
            }
        }
        let state = self.get_container_state(pod);
        let has_exited = matches!(state, ContainerState::Exited(_));
        if is_pending || has_exited || pod.is_ready() != (state == ContainerState::Ready) {
            self.patch_status(pod, state).await?;
            self.deadlines.lock().remove(&(pod.uid(), Transition::Start));
        }
        Ok(Action::await_change())
    }

    fn get_container_state(&self, pod: &PodSummary) -> ContainerState {
        if let Some(required) = pod.get_annotation(ARCHITECTURE_ANNOTATION)
            && let Some(node) = self.simulation.get_node(&pod.spec.node_name)
            && node.labels().get(ARCHITECTURE_LABEL).is_none_or(|actual| actual != required)
        {
            ContainerState::CrashLoop
        } else if let Some(exit_code) = pod.get_annotation(EXIT_CODE_ANNOTATION) {
            ContainerState::Exited(exit_code.parse().unwrap_or(1))
        } else if pod.get_annotation(READY_ANNOTATION) == Some("false") {
            ContainerState::NotReady
        } else {
            ContainerState::Ready
        }
    }

    /// The first call starts the transition. Returns `None` once its delay has passed.
    fn get_remaining_delay(&self, pod: &PodSummary, transition: Transition) -> Option<Duration> {
        let now = Instant::now();
        let mut deadlines = self.deadlines.lock();
        let deadline =
            deadlines.entry((pod.uid(), transition)).or_insert_with(|| now + self.get_delay(pod, transition));
        (*deadline > now).then(|| *deadline - now)
    }

    fn get_delay(&self, pod: &PodSummary, transition: Transition) -> Duration {
        let defaults = *self.simulation.pod_delays.lock();
        match transition {
            Transition::Start => self.parse_delay(pod, START_DELAY_ANNOTATION).unwrap_or(defaults.start),
            Transition::Stop => {
                let grace_seconds = pod.metadata.deletion_grace_period_seconds.unwrap_or_default().unsigned_abs();
                let delay = self.parse_delay(pod, STOP_DELAY_ANNOTATION).unwrap_or(defaults.stop);
                delay.min(Duration::from_secs(grace_seconds))
            }
        }
    }

    fn parse_delay(&self, pod: &PodSummary, annotation: &str) -> Option<Duration> {
        let value = pod.get_annotation(annotation)?;
        let delay = value.parse::<SignedDuration>().and_then(Duration::try_from);
        let operation = || format!("parsing {annotation}={value} of pod {}", pod.name_any());
        delay.inspect_err(|error| self.simulation.log_error(&operation(), error)).ok()
    }

    async fn remove_pod(&self, pod: &PodSummary) -> Result<Action> {
        // A Job's finalizer keeps the pod, and the Job controller reads its final phase.
        if !pod.finalizers().is_empty() && !pod.is_finished() {
            self.patch_status(pod, ContainerState::Exited(SIGTERM_EXIT_CODE)).await?;
        }
        if pod.metadata.deletion_grace_period_seconds != Some(0) {
            pod.force_delete(&self.simulation.client).await?;
        }
        self.deadlines.lock().remove(&(pod.uid(), Transition::Stop));
        Ok(Action::await_change())
    }

    async fn patch_status(&self, pod: &PodSummary, state: ContainerState) -> Result<()> {
        // The UID makes the patch fail on a later pod of the same name.
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": build_status(pod, state)}));
        let api = pod.create_api(&self.simulation.client);
        ignore_not_found(api.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await)
    }
}

fn build_status(pod: &PodSummary, state: ContainerState) -> Value {
    let now = Time(Timestamp::now());
    let start_time = pod.status.start_time.as_ref().unwrap_or(&now);
    let (phase, container_state) = match state {
        ContainerState::Ready | ContainerState::NotReady => ("Running", json!({"running": {"startedAt": start_time}})),
        ContainerState::CrashLoop => {
            ("Running", json!({"waiting": {"reason": "CrashLoopBackOff", "message": "exec format error"}}))
        }
        ContainerState::Exited(exit_code) => {
            let phase = if exit_code == 0 { "Succeeded" } else { "Failed" };
            (phase, json!({"terminated": {"exitCode": exit_code, "finishedAt": now}}))
        }
    };
    let is_ready = state == ContainerState::Ready;
    let conditions = ["ContainersReady", "Ready"].map(|condition_type| {
        json!({"type": condition_type, "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": now})
    });
    let containers = pod.spec.containers.iter().map(|container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": is_ready,
            "restartCount": 0,
            "state": container_state,
        })
    });
    json!({
        "phase": phase,
        "startTime": start_time,
        "conditions": conditions,
        "containerStatuses": containers.collect::<Value>(),
    })
}
