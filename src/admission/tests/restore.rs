use super::*;
use crate::admission::restore::{remove_stale_owner_references, set_take_over_annotation};

#[test]
fn only_stale_owner_references_are_removed() {
    let references = ["stale", "live"].map(build_machine_pool_reference);
    let mut object = merge(build_object(json!({})), json!({"metadata": {"ownerReferences": references}}));
    remove_stale_owner_references(&mut object, &["stale".into()]);
    assert_eq!(object["metadata"]["ownerReferences"], json!([build_machine_pool_reference("live")]));
    remove_stale_owner_references(&mut object, &["live".into()]);
    assert_eq!(object, build_object(json!({})));
}

#[test]
fn take_over_annotation_is_set_only_for_a_move() {
    for (binding, is_cluster_paused, expected) in [
        (json!({}), true, Some("cluster-uid")),
        (json!({}), false, None),
        (json!({"pool": "default/other"}), true, None),
        (json!({"managementCluster": null}), true, None),
    ] {
        let mut pool = with_annotation(build_running_pool(json!({}), binding), names::TAKE_OVER_FROM, "carried");
        set_take_over_annotation(&mut pool, is_cluster_paused);
        assert_eq!(get_annotation(&pool, names::TAKE_OVER_FROM), expected, "{pool}");
    }
}
