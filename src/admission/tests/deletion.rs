use super::*;
use crate::{
    admission::deletion::{DeletionContext, validate_deletion},
    api::{diagnostic::Reason, kind::Kind, object::Pool},
};

const DIRECT: DeletionContext = DeletionContext { is_namespace_terminating: false, is_owner_terminating: false };
const WITH_NAMESPACE: DeletionContext = DeletionContext { is_namespace_terminating: true, ..DIRECT };
const WITH_OWNER: DeletionContext = DeletionContext { is_owner_terminating: true, ..DIRECT };

fn list_reasons(pool: &Value, context: DeletionContext) -> Vec<Reason> {
    let diagnostics = validate_deletion(&Pool::from_json(Kind::Pool, pool), &context);
    diagnostics.iter().map(|diagnostic| diagnostic.reason).collect()
}

#[test]
fn protection_rejects_only_a_direct_deletion() {
    let pool = build_running_pool(json!({"deletionProtection": true}), json!({}));
    assert_eq!(list_reasons(&pool, DIRECT), [Reason::DeletionProtected]);
    assert_eq!(list_reasons(&pool, WITH_NAMESPACE), []);
    assert_eq!(list_reasons(&pool, WITH_OWNER), []);
    assert_eq!(list_reasons(&with_annotation(pool, names::DELETE_FOR_MOVE, ""), DIRECT), []);
}

#[test]
fn warning_names_the_node_count_and_the_retain_policy() {
    let pool = Pool::from_json(Kind::Pool, &build_running_pool(json!({}), json!({})));
    let [warning] = &validate_deletion(&pool, &DIRECT)[..] else { panic!("expected one diagnostic") };
    assert!(!warning.is_error());
    assert!(warning.message.contains("3 nodes") && warning.message.contains("deletionPolicy: Retain"), "{warning}");
}

#[test]
fn warning_is_omitted_when_no_node_is_terminated() {
    let pool = build_running_pool(json!({}), json!({}));
    for (object, context) in [
        (merge(pool.clone(), json!({"status": {"replicas": 0}})), DIRECT),
        (merge(pool.clone(), json!({"spec": {"deletionPolicy": "Retain"}})), DIRECT),
        (merge(pool.clone(), json!({"status": {"foreignManagementCluster": "other"}})), DIRECT),
        (merge(pool.clone(), json!({"metadata": {"uid": "copy-uid"}})), DIRECT),
        (pool, WITH_NAMESPACE),
    ] {
        assert_eq!(list_reasons(&object, context), [], "{object}");
    }
}
