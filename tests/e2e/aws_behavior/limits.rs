//! Auto Scaling's tag limit, and throttling.

use crate::environment::{ExpectedRollouts, TestEnvironment};
use serde_json::{Value, json};

/// AS-9: a call takes at most 25 tags.
#[tokio::test]
async fn many_tags_take_several_calls_and_scale_from_zero_tags_do_not_propagate() {
    let env = TestEnvironment::start().await;
    let build_tags = |value: Value| Value::from_iter((0..30).map(|index| (format!("key-{index}"), value.clone())));
    let list_tags = |prefix: &str| {
        let mut tags = env.get_auto_scaling_group("web")["Tags"].as_array().unwrap().clone();
        tags.retain(|tag| tag["Key"].as_str().unwrap().starts_with(prefix));
        tags.into_iter().map(|tag| tag["PropagateAtLaunch"] == true).collect::<Vec<_>>()
    };
    let spec = json!({"additionalTags": build_tags(json!("a")), "labels": {"tier": "web"}, "scaling": {"minSize": 0}});
    env.create_standalone_pool("web", spec).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(list_tags("key-"), [true; 30]);
    assert_eq!(list_tags("k8s.io/cluster-autoscaler/node-template/"), [false]);

    env.patch_pool_spec("web", json!({"additionalTags": build_tags(Value::Null)})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(list_tags("key-").len(), 0);
    assert!(env.list_mutations().iter().all(|call| call.error.is_none()));
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn throttled_attempt_lowers_the_rate() {
    let env = TestEnvironment::start().await;
    env.inject_fault("CreateNodegroup", "Throttle", 1);
    env.create_standalone_pool("web", json!({})).await;
    env.wait_until_up_to_date("web").await;
    let log = env.operator.read_log();
    assert!(log.contains("the request rate is lowered"), "{log}");
    env.assert_invariants(ExpectedRollouts(0)).await;
}
