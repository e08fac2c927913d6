//! The assumptions about AWS that only a real account can verify. docs/testing.md lists them.

use super::TestTarget;
use crate::environment::merge_json;
use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::time::Instant;

/// Prints each question with its answer, and returns the number of answers that are not "yes".
pub async fn ask_questions(target: &TestTarget, template_id: &str) -> usize {
    let mut answers = vec![
        print_answer(
            "Does EKS accept an unchanged version and releaseVersion beside a new template version?",
            roll_out_template_version(target, template_id).await,
        ),
        print_answer("Does an update clear the repair thresholds that it omits?", omit_repair_thresholds(target).await),
        print_answer("Does a base64 MIME part still decode after EKS's merge?", read_merged_user_data(target).await),
        print_answer(
            "Does a warm pool's maxGroupPreparedCapacity of -1 remove the limit?",
            remove_prepared_capacity(target).await,
        ),
    ];
    let question = "Does a replacement drain and delete the old node group?";
    match std::env::var_os("E2E_WITHOUT_CLUSTER_ACCESS") {
        Some(_) => println!("{question}\n  Not asked: E2E_WITHOUT_CLUSTER_ACCESS is set"),
        None => answers.push(print_answer(question, replace_nodegroup(target).await)),
    }
    answers.into_iter().filter(|is_expected| !is_expected).count()
}

/// `result` is the evidence for "yes", or else what happened instead.
fn print_answer(question: &str, result: Result<String>) -> bool {
    match &result {
        Ok(evidence) => println!("{question}\n  Yes: {evidence}"),
        Err(error) => println!("{question}\n  Not confirmed: {error:#}"),
    }
    result.is_ok()
}

fn get_text<'a>(value: &'a Value, pointer: &str) -> Result<&'a str> {
    value.pointer(pointer).and_then(Value::as_str).with_context(|| format!("the response has no {pointer}"))
}

async fn roll_out_template_version(target: &TestTarget, template_id: &str) -> Result<String> {
    let build_spec = |version: u32| json!({"awsLaunchTemplate": {"id": template_id, "versionNumber": version}});
    let before = target.apply_pool("byo", build_spec(1), "create").await?;
    let after = target.apply_pool("byo", build_spec(2), "replace").await?;
    let [before, after] = [before, after].map(|nodegroup| {
        ["/launchTemplate/version", "/version", "/releaseVersion"]
            .map(|pointer| get_text(&nodegroup, pointer).unwrap_or_default().to_owned())
    });
    let evidence = format!("[template version, version, releaseVersion] went from {before:?} to {after:?}");
    ensure!(before[0] == "1" && after[0] == "2" && before[1..] == after[1..], evidence);
    Ok(evidence)
}

/// The update is sent while the pool is paused. If EKS kept the threshold, the operator would repeat it indefinitely.
async fn omit_repair_thresholds(target: &TestTarget) -> Result<String> {
    let spec = json!({"nodeRepairConfig": {"enabled": true, "maxUnhealthyNodeThresholdCount": 2}});
    let nodegroup = target.apply_pool("repair", spec, "create").await?;
    let name = get_text(&nodegroup, "/nodegroupName")?;
    target.run_kubectl(&["annotate", "awsmmp", name, "cluster.x-k8s.io/paused=true"], "").await?;
    let result = update_repair_config(target, name).await;
    target.run_kubectl(&["annotate", "awsmmp", name, "cluster.x-k8s.io/paused-"], "").await?;
    let config = result?["nodeRepairConfig"].take();
    let evidence = format!("nodeRepairConfig went from {} to {config}", nodegroup["nodeRepairConfig"]);
    ensure!(config["maxUnhealthyNodeThresholdCount"].is_null(), evidence);
    Ok(evidence)
}

/// Returns the node group after an update whose `nodeRepairConfig` has only `enabled`.
async fn update_repair_config(target: &TestTarget, name: &str) -> Result<Value> {
    let cluster = target.cluster.as_str();
    let command = ["eks", "update-nodegroup-config", "--cluster-name", cluster, "--nodegroup-name", name];
    let response = target.aws.run(&[command.as_slice(), &["--node-repair-config", "enabled=true"]].concat()).await?;
    let update_id = get_text(&response, "/update/id")?;
    let describe = ["eks", "describe-update", "--name", cluster, "--nodegroup-name", name, "--update-id", update_id];
    let started = Instant::now();
    loop {
        tokio::time::sleep(target.timeout / 180).await;
        let update = target.aws.run(&describe).await?["update"].take();
        if update["status"] == "Successful" {
            return target.describe_nodegroup(name).await;
        }
        ensure!(update["status"] == "InProgress" && started.elapsed() < target.timeout, "update {update}");
    }
}

/// ekspool encodes a part that is not ASCII. LT-13: the merged user data is in the template that EKS owns.
async fn read_merged_user_data(target: &TestTarget) -> Result<String> {
    const SCRIPT: &str = "#!/bin/bash\necho 'größe'\n";
    let spec = json!({"awsLaunchTemplate": {"userData": {"script": SCRIPT}}});
    let nodegroup = target.apply_pool("encoded", spec, "create").await?;
    let group_name = get_text(&nodegroup, "/resources/autoScalingGroups/0/name")?;
    let describe = ["autoscaling", "describe-auto-scaling-groups", "--auto-scaling-group-names", group_name];
    let group = target.aws.run(&describe).await?["AutoScalingGroups"][0].take();
    let mixed_template = &group["MixedInstancesPolicy"]["LaunchTemplate"]["LaunchTemplateSpecification"];
    let template = group.get("LaunchTemplate").unwrap_or(mixed_template);
    let (id, version) = (get_text(template, "/LaunchTemplateId")?, get_text(template, "/Version")?);
    let describe = ["ec2", "describe-launch-template-versions", "--launch-template-id", id, "--versions", version];
    let response = target.aws.run(&describe).await?;
    let user_data =
        BASE64_STANDARD.decode(get_text(&response, "/LaunchTemplateVersions/0/LaunchTemplateData/UserData")?)?;

    let document = mailparse::parse_mail(&user_data)?;
    let script_part = document
        .parts()
        .find(|part| part.get_body_raw().is_ok_and(|body| body.trim_ascii() == SCRIPT.trim().as_bytes()))
        .with_context(|| format!("no MIME part of launch template {id} version {version} decodes to the script"))?;
    // cloud-init corrupts raw UTF-8.
    ensure!(script_part.raw_bytes.is_ascii(), "EKS removed the encoding in launch template {id} version {version}");
    Ok(format!("launch template {id} version {version} has the encoded part"))
}

async fn remove_prepared_capacity(target: &TestTarget) -> Result<String> {
    // No warm instance is launched, because the prepared capacity never exceeds the desired size.
    let spec = json!({"scaling": {"maxSize": 1}, "warmPoolConfig": {"enabled": true}});
    let limited = merge_json(spec.clone(), json!({"warmPoolConfig": {"maxGroupPreparedCapacity": 1}}));
    let before = target.apply_pool("warm", limited, "create").await?;
    let after = target.apply_pool("warm", spec, "update").await?;
    Ok(format!("warmPoolConfig went from {} to {}", before["warmPoolConfig"], after["warmPoolConfig"]))
}

async fn replace_nodegroup(target: &TestTarget) -> Result<String> {
    let build_spec = |instance_type: &str| {
        let rollout = json!({"replacementPolicy": "IfRequired", "blueGreen": {"soak": "1s"}});
        json!({"instanceType": instance_type, "rollout": rollout})
    };
    let blue = target.apply_pool("replaced", build_spec("t3.small"), "create").await?;
    let green = target.apply_pool("replaced", build_spec("t3.medium"), "replace").await?;
    ensure!(green["instanceTypes"] == json!(["t3.medium"]), "instanceTypes is {}", green["instanceTypes"]);
    let (blue_name, green_name) = (&blue["nodegroupName"], &green["nodegroupName"]);
    let response = target.aws.run(&["eks", "list-nodegroups", "--cluster-name", &target.cluster]).await?;
    let remaining = response["nodegroups"].as_array().context("the response has no nodegroups")?;
    ensure!(!remaining.contains(blue_name), "node group {blue_name} still exists");
    Ok(format!("node group {green_name} replaced {blue_name}"))
}
