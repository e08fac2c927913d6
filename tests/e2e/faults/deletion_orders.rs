//! Deleting a pool and its three parents, in every order.

use super::{TemplateMode, list_template_names};
use crate::environment::{CLUSTER, CONTROL_PLANE, ExpectedRollouts, Kind, MACHINE_POOL, POOL, TestEnvironment};
use sandbox::aws::REGION;
use serde_json::json;

fn list_permutations(kinds: &[Kind]) -> Vec<Vec<Kind>> {
    let ending_in = |last: &Kind| {
        let (last, others) = (*last, Vec::from_iter(kinds.iter().copied().filter(|kind| kind != last)));
        list_permutations(&others).into_iter().map(move |order| [order, vec![last]].concat())
    };
    if kinds.is_empty() { vec![Vec::new()] } else { kinds.iter().flat_map(ending_in).collect() }
}

/// Regression test for report R36.
#[tokio::test]
async fn every_deletion_order_removes_the_nodegroup_and_the_finalizer() {
    let env = TestEnvironment::start().await;
    let (network, templates) = (env.aws.get_default_scope().get_network(), list_template_names(&env));
    let orders = list_permutations(&[CLUSTER, CONTROL_PLANE, MACHINE_POOL, POOL]);
    let names: Vec<_> = (0..orders.len()).map(|index| format!("order-{index}")).collect();
    for (name, mode) in names.iter().zip(TemplateMode::ALL.into_iter().cycle()) {
        env.control_plane.add_cluster(&env.namespace, name, "demo", REGION, &network).await.unwrap();
        let cluster = json!({"spec": {"clusterName": name, "template": {"spec": {"clusterName": name}}}});
        env.create_pool_with_machine_pool(name, mode.build_spec(), cluster).await;
    }
    for name in &names {
        env.wait_until_up_to_date(name).await;
    }

    for step in 0..4 {
        for (name, order) in names.iter().zip(&orders) {
            let suffix = if order[step] == CONTROL_PLANE { "-control-plane" } else { "" };
            env.delete(order[step], &format!("{name}{suffix}")).await;
        }
        // Gives the operator time to observe this intermediate state. The assertions apply to any interleaving.
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    for name in &names {
        env.wait_until_deleted(POOL, name).await;
        env.wait_until_deleted(MACHINE_POOL, name).await;
        assert!(env.get_nodegroup(name).is_null(), "{name}");
    }
    let counts = env.aws.get_default_scope().get_mutation_counts();
    assert_eq!((counts.groups_created, counts.groups_deleted), (24, 24));
    assert_eq!(list_template_names(&env), templates);
    env.assert_invariants(ExpectedRollouts(0)).await;
}
