//! Reports the node groups that were retained and have no pool.

use super::{CheckReport, CheckStatus};
use crate::{
    api::object::Pool,
    cli::{
        aws_session::AwsSession,
        connection::{AllNamespacesArgs, KubeSession},
        output,
        retained::{RetainedNodegroup, RetainedSearch},
    },
    util::text::{format_count, join_items},
};

const CHECK_NAME: &str = "Retained node groups";

pub async fn check_retained_nodegroups(
    session: &KubeSession,
    aws: &AwsSession,
    scope: AllNamespacesArgs,
    pools: &[Pool],
) -> CheckReport {
    let namespace = (!scope.all_namespaces).then_some(session.namespace.as_str());
    let result = match (RetainedSearch { client: &session.client, aws, pools, namespace, cluster: None }).run().await {
        Err(error) => (CheckStatus::Unknown, output::format_error_chain(&error)),
        Ok(report) => {
            let gap = report.errors.first().map(|error| format!("not checked: {error}"));
            if report.nodegroups.is_empty() {
                gap.map_or((CheckStatus::Ok, "none".into()), |gap| (CheckStatus::Unknown, gap))
            } else {
                let list = join_items(report.nodegroups.iter().map(describe_nodegroup), ", ");
                let advice = "AWS bills for their nodes: adopt each with a pool, or run `aws eks delete-nodegroup`";
                (CheckStatus::Warning, join_items([list, advice.into()].into_iter().chain(gap), "; "))
            }
        }
    };
    CheckReport::new(CHECK_NAME, Ok(result))
}

fn describe_nodegroup(nodegroup: &RetainedNodegroup) -> String {
    let RetainedNodegroup { region, cluster, name, former_pool, .. } = nodegroup;
    format!("{cluster}/{name} in {region} ({}, from pool {former_pool})", format_count(nodegroup.node_count, "node"))
}
