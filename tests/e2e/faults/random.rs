//! Seeded sequences of edits and restarts while AWS throttles, fails, hangs and returns stale reads.

use super::TemplateMode;
use crate::environment::{ExpectedRollouts, POOL, TestEnvironment, merge_json};
use serde_json::json;
use std::time::Duration;

const OUTCOMES: [&str; 5] = ["Throttle", "ThrottleAsInvalidRequest", "ServerError", "LostResponse", "Hang"];
const ACTIONS: [&str; 8] = [
    "*",
    "CreateNodegroup",
    "UpdateNodegroupVersion",
    "UpdateNodegroupConfig",
    "CreateLaunchTemplate",
    "CreateLaunchTemplateVersion",
    "DescribeNodegroup",
    "DescribeUpdate",
];

#[tokio::test]
async fn each_edit_causes_one_rollout_under_random_faults() {
    for seed in sandbox::get_seed_range(2) {
        eprintln!("EKSPOOL_SEED={seed}");
        run_seeded_scenario(&mut fastrand::Rng::with_seed(seed)).await;
    }
}

async fn run_seeded_scenario(rng: &mut fastrand::Rng) {
    let mut env = TestEnvironment::start().await;
    env.aws.set_stale_read_lag(Duration::from_millis(300));
    let format_name = |mode: TemplateMode| format!("{mode:?}").to_lowercase();
    let mut rollout_counts = [0; 3];
    for round in 0..4 {
        for _ in 0..4 {
            env.inject_fault(rng.choice(ACTIONS).unwrap(), rng.choice(OUTCOMES).unwrap(), rng.u32(1..3));
        }
        for (mode, rollout_count) in TemplateMode::ALL.into_iter().zip(&mut rollout_counts) {
            let in_place = json!({"labels": {"round": round.to_string()}, "scaling": {"desiredSize": rng.u8(1..=5)}});
            if round == 0 {
                env.create_standalone_pool(&format_name(mode), mode.build_spec()).await;
            } else if rng.bool() {
                env.patch_pool_spec(
                    &format_name(mode),
                    merge_json(mode.build_rollout_edit(&env, *rollout_count), in_place),
                )
                .await;
                *rollout_count += 1;
            } else {
                env.patch_pool_spec(&format_name(mode), in_place).await;
            }
        }
        tokio::time::sleep(Duration::from_millis(rng.u64(..1500))).await;
        env.operator.kill();
        env.operator.restart().await.unwrap();
        for mode in TemplateMode::ALL {
            env.wait_until_up_to_date(&format_name(mode)).await;
        }
    }
    let counts = env.aws.get_default_scope().get_mutation_counts();
    assert_eq!((counts.groups_created, counts.templates_created), (3, 1));
    assert_eq!(counts.template_versions_created, rollout_counts[TemplateMode::Managed as usize]);

    let managed = format_name(TemplateMode::Managed);
    env.delete(POOL, &managed).await;
    env.wait_until_deleted(POOL, &managed).await;
    env.create_standalone_pool(&managed, TemplateMode::Managed.build_spec()).await;
    env.wait_until_up_to_date(&managed).await;

    env.aws.clear_faults();
    env.aws.set_stale_read_lag(Duration::ZERO);
    // Enough reconciles to retry the one that hit the last fault, and to refresh the instance lists.
    env.wait_for_reconciles(9).await;
    for mode in TemplateMode::ALL {
        env.wait_until_up_to_date(&format_name(mode)).await;
    }
    env.assert_invariants(ExpectedRollouts(rollout_counts.iter().sum())).await;
}
