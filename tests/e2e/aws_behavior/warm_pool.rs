//! `spec.warmPoolConfig`.

use crate::environment::{ExpectedRollouts, TestEnvironment, assert_contains_all};
use ekspool::api::names::derive_second_nodegroup_name;
use serde_json::{Value, json};

fn get_warm_pool(env: &TestEnvironment, nodegroup_name: &str) -> Value {
    env.get_nodegroup(nodegroup_name)["warmPoolConfig"].take()
}

#[tokio::test]
async fn warm_pool_is_created_changed_and_removed_in_place() {
    let env = TestEnvironment::start().await;
    let config = json!({"enabled": true, "minSize": 1, "maxGroupPreparedCapacity": 4});
    env.create_standalone_pool("web", json!({"warmPoolConfig": config})).await;
    let pool = env.wait_until_up_to_date("web").await;
    assert_eq!(get_warm_pool(&env, "web")["maxGroupPreparedCapacity"], 4);
    assert_eq!(env.get_auto_scaling_group("web")["Instances"].as_array().unwrap().len(), 4);
    assert_eq!((pool["spec"]["providerIDList"].as_array().unwrap().len(), &pool["status"]["replicas"]), (2, &json!(2)));

    let changes = json!({"minSize": null, "maxGroupPreparedCapacity": null, "poolState": "RUNNING"});
    env.patch_pool_spec("web", json!({"warmPoolConfig": changes, "scaling": {"desiredSize": 3}})).await;
    env.wait_until_up_to_date("web").await;
    let expected = json!({"enabled": true, "minSize": 0, "poolState": "RUNNING", "reuseOnScaleIn": false});
    assert_eq!(get_warm_pool(&env, "web"), expected);

    env.patch_pool_spec("web", json!({"warmPoolConfig": null})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(get_warm_pool(&env, "web"), json!({"enabled": false}));
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn existing_warm_pool_is_imported_and_survives_adoption_and_replacement() {
    let env = TestEnvironment::start().await;
    let config = json!({"enabled": true, "minSize": 1, "poolState": "HIBERNATED", "reuseOnScaleIn": true});
    let scaling = json!({"minSize": 0, "maxSize": 5, "desiredSize": 0});
    env.create_unowned_nodegroup("web", json!({"warmPoolConfig": config, "scalingConfig": scaling})).await;
    let imported = env.run_cli(&["import", "--cluster", "demo", "-o", "json"], "").await.parse_json();
    assert_eq!(imported["items"][0]["spec"]["warmPoolConfig"], config);

    let rollout = json!({"replacementPolicy": "IfRequired", "blueGreen": {"soak": "1s"}});
    env.create_standalone_pool("web", json!({"adopt": true, "scaling": scaling, "rollout": rollout})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(get_warm_pool(&env, "web"), config);

    env.patch_pool_spec("web", json!({"amiType": "BOTTLEROCKET_x86_64"})).await;
    assert_contains_all(&env.wait_until_stalled("web", "InvalidSpec").await, &["poolState", "reuseOnScaleIn"]);
    env.patch_pool_spec("web", json!({"amiType": null, "instanceType": "m5.large"})).await;
    let green_name = derive_second_nodegroup_name("web");
    env.wait_until_up_to_date_with("web", |status| status["nodegroup"]["name"] == green_name).await;
    assert_eq!(get_warm_pool(&env, &green_name), config);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// UC-11: a custom AMI has no warm pool.
#[tokio::test]
async fn unsupported_warm_pool_stalls_the_pool_but_not_its_scaling() {
    let env = TestEnvironment::start().await;
    env.aws.get_default_scope().add_image("ami-0123456789abcdef0", "baked", "x86_64", "111122223333");
    let data = json!({"ImageId": "ami-0123456789abcdef0", "UserData": "IyEvYmluL2Jhc2gKam9pbgo="});
    let template_id = env.create_byo_template("custom", &[data]);
    env.create_standalone_pool("web", json!({"awsLaunchTemplate": {"id": template_id}})).await;
    env.wait_until_up_to_date("web").await;

    env.patch_pool_spec("web", json!({"warmPoolConfig": {"enabled": true}})).await;
    assert_contains_all(&env.wait_until_stalled("web", "InvalidSpec").await, &["warmPoolConfig", "custom AMI"]);
    env.patch_pool_spec("web", json!({"scaling": {"desiredSize": 3}})).await;
    env.wait_until_pool_matches("web", "3 replicas", |pool| pool["status"]["replicas"] == 3).await;
    assert!(env.list_mutations().iter().all(|call| call.error.is_none()));
}
