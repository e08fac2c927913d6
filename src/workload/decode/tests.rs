use super::*;
use crate::{
    api::names,
    model::cluster_snapshot::{DrainDirective, NodeReadiness, PodPhase},
};
use serde_json::{Value, json};
use std::sync::Arc;

fn decode<T: ApiObject>(object: Value) -> T::View {
    serde_json::from_value::<T>(object).unwrap().into_entry(&mut Interner::default()).1
}

#[test]
fn requests_follow_the_schedulers_formula() {
    let container = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "100m"}}});
    for (spec, expected) in [
        (json!({"containers": [container("1"), container("500m")]}), 1500),
        (json!({"containers": [container("1")], "initContainers": [container("2"), sidecar]}), 2000),
        (json!({"containers": [container("1")], "initContainers": [sidecar, container("2")]}), 2100),
        (json!({"containers": [container("1")], "initContainers": [sidecar], "overhead": {"cpu": "50m"}}), 1150),
        (json!({"containers": [container("1")], "resources": {"requests": {"cpu": "3"}}}), 3000),
    ] {
        assert_eq!(decode::<Pod>(json!({"spec": spec})).template.requests["cpu"], expected, "{spec}");
    }
}

#[test]
fn labels_and_annotations_give_the_drain_directive() {
    for (field, key, value, expected) in [
        ("annotations", "kubernetes.io/config.mirror", "hash", "skip"),
        ("labels", "cluster.x-k8s.io/drain", "skip", "skip"),
        ("labels", "cluster.x-k8s.io/drain", "wait-completed", "wait"),
        ("annotations", "karpenter.sh/do-not-disrupt", "true", "wait"),
        ("annotations", "karpenter.sh/do-not-disrupt", "false", "evict"),
        ("annotations", "cluster-autoscaler.kubernetes.io/safe-to-evict", "false", "wait"),
        ("annotations", "cluster-autoscaler.kubernetes.io/safe-to-evict", "true", "evict"),
    ] {
        let actual = match decode::<Pod>(json!({"metadata": {field: {key: value}}})).template.drain_directive {
            Some(DrainDirective::Skip) => "skip",
            Some(DrainDirective::Wait(_)) => "wait",
            None => "evict",
        };
        assert_eq!(actual, expected, "{key}={value}");
    }
}

#[test]
fn a_pod_has_its_controller_claims_and_waiting_reason() {
    let owner =
        json!({"apiVersion": "apps.kruise.io/v1beta1", "kind": "StatefulSet", "name": "db", "controller": true});
    let pod = decode::<Pod>(json!({
        "metadata": {"namespace": "shop", "name": "db-0", "ownerReferences": [{"kind": "ConfigMap"}, owner]},
        "spec": {
            "volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "b", "ephemeral": {}}, {"name": "c"}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}},
        },
        "status": {
            "phase": "Pending",
            "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": null}],
        },
    }));
    let controller = pod.template.controller.as_ref().unwrap();
    assert_eq!((&*controller.kind, &*controller.key), ("StatefulSet.apps.kruise.io", "shop/db"));
    let claims: Vec<_> = pod.claims.iter().map(|claim| (claim.key.as_str(), claim.is_ephemeral)).collect();
    assert_eq!(claims, [("shop/data", false), ("shop/db-0-b", true)]);
    assert_eq!((pod.phase, pod.waiting_reason.as_deref()), (PodPhase::Unschedulable, Some("Unschedulable")));
    assert_eq!(pod.template.unevaluated_constraints, ["required pod anti-affinity"]);
}

#[test]
fn replicas_share_one_template() {
    let mut interner = Interner::default();
    let [first, second] = ["a", "b"].map(|name| {
        let pod = json!({"metadata": {"name": name, "labels": {"app": "web"}}, "spec": {"nodeName": name}});
        serde_json::from_value::<Pod>(pod).unwrap().into_entry(&mut interner).1.template
    });
    assert!(Arc::ptr_eq(&first, &second));
    let weak = Arc::downgrade(&first);
    drop((first, second));
    interner.remove_unused();
    assert!(weak.upgrade().is_none());
}

#[test]
fn an_invalid_record_does_not_hide_the_cordons_owner() {
    let node = decode::<Node>(json!({
        "metadata": {"annotations": {names::CORDONED_BY: "default/pool", names::DRAIN_RECORD: "{"}},
        "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]},
    }));
    assert_eq!(
        (node.cordoned_by.as_deref(), node.record, node.has_drain_annotation),
        (Some("default/pool"), None, true)
    );
    assert_eq!(node.readiness, NodeReadiness::Unreachable);
}

#[test]
fn a_budget_distinguishes_a_missing_selector_from_an_empty_one() {
    assert_eq!(decode::<Budget>(json!({"spec": {"selector": null}})).selector, None);
    let budget =
        decode::<Budget>(json!({"metadata": {"generation": 1}, "spec": {"selector": {}, "maxUnavailable": 0}}));
    assert_eq!((budget.selector, budget.forbids_disruption, budget.is_observed), (Some(Vec::new()), true, false));
}

#[test]
fn only_a_bound_volume_has_a_claim() {
    for (phase, expected) in [("Bound", Some("shop/data")), ("Released", None)] {
        let volume = json!({"spec": {"claimRef": {"namespace": "shop", "name": "data"}}, "status": {"phase": phase}});
        assert_eq!(decode::<Volume>(volume).claim.as_deref(), expected);
    }
}
