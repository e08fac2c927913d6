//! The workload cluster's client, watches and drain tasks, against the sandbox's real Kubernetes control plane.

mod fixture;

use ekspool::{
    api::names::{CORDONED_BY, DRAIN_RECORD, EXCLUDE_FROM_LOAD_BALANCERS_LABEL},
    model::{
        bearer_token::BearerToken,
        workload::{
            Destination, DrainPurpose, DrainTask, PlacementRequest, WorkloadError, WorkloadQuery, WorkloadResult,
        },
    },
};
use fixture::{TestEnvironment, is_pod_available, wait_until_equal};
use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{reflector, watcher},
};
use sandbox::{
    aws::OPERATOR_KEY,
    workload::{Connectivity, PodDelays},
};
use serde_json::json;
use std::{pin::pin, sync::Arc, time::Duration};

#[tokio::test]
async fn access_needs_a_valid_token_the_cluster_role_and_a_reachable_endpoint() {
    let environment = TestEnvironment::start().await;
    let session = environment.connect("pool", OPERATOR_KEY).await;
    assert_eq!(session.read(&WorkloadQuery::Access, false).await, Ok(WorkloadResult::Access));

    // CAPA's token is used first. After a 401 the request is repeated with a signed one.
    let build_token = |value: &str| Some(BearerToken { value: value.into(), expires_at: Timestamp::MAX });
    environment.simulator.revoke_access_key("AKIAREVOKED");
    let revoked = environment.connect("revoked", "AKIAREVOKED").await;
    let result = revoked.read(&WorkloadQuery::Access, false).await;
    assert!(matches!(&result, Err(WorkloadError::Denied(message)) if message.contains("access entry")), "{result:?}");
    revoked.connection.get_client().tokens.set_capa_token(build_token(environment.workload.admin_token()));
    assert_eq!(revoked.read(&WorkloadQuery::Access, false).await, Ok(WorkloadResult::Access));
    session.connection.get_client().tokens.set_capa_token(build_token("rejected"));
    assert_eq!(session.read(&WorkloadQuery::Access, false).await, Ok(WorkloadResult::Access));

    let query = WorkloadQuery::Drain(DrainTask { drain: ["unregistered".into()].into(), ..fixture::build_task() });
    let is_drained = async || matches!(session.read(&query, false).await, Ok(WorkloadResult::Drain(progress)) if progress.is_drained);
    assert!(is_drained().await);
    environment.workload.set_connectivity(Connectivity::Disconnected);
    assert!(matches!(session.read(&query, false).await, Err(WorkloadError::Unreachable(_))));
    wait_until_equal(true, async || session.connection.with_state(|_| ()).is_err()).await;
    environment.workload.set_connectivity(Connectivity::Reachable);
    wait_until_equal(true, is_drained).await;

    let roles = Api::<ClusterRole>::all(environment.client.clone());
    let mut role = roles.get("ekspool-workload").await.unwrap();
    role.rules.as_mut().unwrap().retain(|rule| json!(rule.resources) != json!(["pods/eviction"]));
    roles.replace("ekspool-workload", &Default::default(), &role).await.unwrap();
    let names_permission = async || {
        let result = session.read(&WorkloadQuery::Access, false).await;
        matches!(result, Err(WorkloadError::Denied(message)) if message.contains("permissions: create pods/eviction;"))
    };
    wait_until_equal(true, names_permission).await;

    let sibling = environment.connect("sibling", OPERATOR_KEY).await;
    assert!(Arc::ptr_eq(&session.connection, &sibling.connection));
    let connection = Arc::downgrade(&session.connection);
    drop((session, sibling));
    environment.release("pool");
    assert!(connection.upgrade().is_some());
    environment.release("sibling");
    wait_until_equal(true, async || connection.upgrade().is_none()).await;
}

#[tokio::test]
async fn a_drain_respects_the_budgets_and_an_uncordon_keeps_a_foreign_cordon() {
    let environment = TestEnvironment::start().await;
    let blue = environment.create_nodegroup("blue", 3).await;
    environment.create_deployment("budgeted", 6, Some(2)).await;
    environment.create_deployment("implicit", 4, None).await;
    let green = environment.create_nodegroup("green", 2).await;
    environment
        .workload
        .set_pod_delays(PodDelays { start: Duration::from_millis(400), stop: Duration::from_millis(100) });
    let foreign_name = environment.list_nodes("blue").await[0].name_any();
    let cordon = Patch::Merge(json!({"spec": {"unschedulable": true}}));
    Api::<Node>::all(environment.client.clone()).patch(&foreign_name, &PatchParams::default(), &cordon).await.unwrap();

    let session = environment.connect("pool", OPERATOR_KEY).await;
    let read = async |query| session.read(&query, false).await.unwrap();
    wait_until_equal(true, async || {
        matches!(read(WorkloadQuery::Nodes(green.clone())).await, WorkloadResult::Nodes(summary) if summary.ready_count == 2)
    })
    .await;
    let request = PlacementRequest { source: blue.clone(), destination: Destination::Existing(green.clone()) };
    assert_eq!(read(WorkloadQuery::Placement(request)).await, WorkloadResult::Placement(vec![]));
    let remaining = read(WorkloadQuery::RemainingPods(blue.clone())).await;
    assert!(matches!(&remaining, WorkloadResult::RemainingPods(pods) if pods.len() == 10), "{remaining:?}");

    let task = DrainTask { drain: blue.clone(), destination: green, ..fixture::build_task() };
    let assert_budgets_are_respected = async {
        let mut events = pin!(watcher(Api::<Pod>::all(environment.client.clone()), watcher::Config::default()));
        let (pods, mut writer) = reflector::store();
        while let Some(event) = events.try_next().await.unwrap() {
            writer.apply_watcher_event(&event);
            if matches!(event, watcher::Event::InitDone) {
                session.set_task(Some(task.clone()));
            }
            for (app, minimum) in [("budgeted", 4), ("implicit", 3)] {
                let available_count =
                    pods.state_filter(|pod| pod.labels()["app"] == app && is_pod_available(pod)).len();
                assert!(pods.is_empty() || available_count >= minimum, "{app} has {available_count} available pods");
            }
        }
    };
    let progress = tokio::select! {
        progress = environment.wait_for_progress(&session, &task, |progress| {
            progress.is_drained && progress.unavailable_workloads.is_empty()
        }) => progress,
        () = assert_budgets_are_respected => panic!("the pod watch ended"),
    };
    assert_eq!((progress.drained_nodes, progress.evicted_pods), (3, 10));
    assert_eq!(environment.metrics.get_eviction_count("evicted"), 10);
    assert_eq!(read(WorkloadQuery::RemainingPods(blue.clone())).await, WorkloadResult::RemainingPods(vec![]));

    // A new connection has only the Nodes' annotations, as after a restart.
    environment.release("pool");
    drop(session);
    let session = environment.connect("pool", OPERATOR_KEY).await;
    assert_eq!(session.read(&WorkloadQuery::Drain(task), false).await, Ok(WorkloadResult::Drain(progress)));

    let task = DrainTask { purpose: DrainPurpose::Rollback, uncordon: blue, ..fixture::build_task() };
    session.set_task(Some(task.clone()));
    environment.wait_for_progress(&session, &task, |progress| progress.is_uncordoned).await;
    for node in environment.list_nodes("blue").await {
        assert_eq!(json!(node.spec)["unschedulable"] == true, node.name_any() == foreign_name);
        assert!(![CORDONED_BY, DRAIN_RECORD].iter().any(|key| node.annotations().contains_key(*key)));
        assert!(!node.labels().contains_key(EXCLUDE_FROM_LOAD_BALANCERS_LABEL));
    }
}
