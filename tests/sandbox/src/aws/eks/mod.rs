//! EKS: dispatch, reads, tags and node group deletion.

pub mod access_entries;
pub mod authentication;
pub mod cluster;
mod create;
mod launch;
mod launch_failures;
pub mod lifecycle;
pub mod nodegroup;
mod settings;
mod update;
mod user_data;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    error::{Result, SimError, require},
    fields::Fields,
    paging::Pager,
    region::Region,
    state::Context,
    table::ReadView,
    tags::{self, MAX_TAGS, Tags},
};
use cluster::Cluster;
use lifecycle::Operation;
use nodegroup::{Issue, Nodegroup, NodegroupStatus, Update, format_nodegroup_key};

pub fn handle_action(cx: &mut Context, action: &str, request: &Value) -> Result {
    let (region, view) = (&*cx.region, cx.view);
    match action {
        "ListClusters" => {
            let (page, token) =
                create_pager(request)?.take_page(region.clusters.keys().map(|name| (name, json!(name))));
            Ok(json!({"clusters": page, "nextToken": token}))
        }
        "DescribeCluster" => Ok(json!({"cluster": find_cluster(region, request)?.describe(region)})),
        "CreateCluster" => cluster::create_cluster(cx, request),
        "UpdateClusterVersion" => cluster::update_cluster_version(cx, request),
        "DeleteCluster" => cluster::delete_cluster(cx, request),
        "CreateAccessEntry" => access_entries::create_entry(cx, request),
        "DescribeAccessEntry" => access_entries::describe_entry(cx, request),
        "ListAccessEntries" => access_entries::list_entries(cx, request),
        "DeleteAccessEntry" => access_entries::delete_entry(cx, request),
        "ListNodegroups" => list_groups(region, request, view),
        "DescribeNodegroup" => Ok(json!({"nodegroup": find_nodegroup(region, request, view)?.describe(region)})),
        "ListUpdates" => list_updates(region, request, view),
        "DescribeUpdate" => describe_update(region, request, view),
        "CreateNodegroup" => create::create(cx, request),
        "UpdateNodegroupVersion" => update::update_version(cx, request),
        "UpdateNodegroupConfig" => update::update_config(cx, request),
        "DeleteNodegroup" => delete(cx, request),
        "TagResource" => {
            let added = request.get_string_map("tags");
            edit_tags(cx, request, added.len(), |tags| tags::add(tags, added))
        }
        "UntagResource" => {
            let keys = request.get_strings("tagKeys");
            edit_tags(cx, request, keys.len(), |tags| {
                tags.retain(|key, _| !keys.contains(&key.as_str()));
                Ok(())
            })
        }
        other => Err(SimError::unknown_action(other)),
    }
}

/// ST-5: a page has at most 100 items.
fn create_pager(request: &Value) -> Result<Pager> {
    Pager::new(request, ["maxResults", "nextToken"], 1..=100)
}

fn not_found(kind: &str, name: &str) -> SimError {
    SimError::new(404, "ResourceNotFoundException", format!("No {kind} found for name: {name}."))
}

fn resource_in_use(message: impl Into<String>) -> SimError {
    SimError::new(409, "ResourceInUseException", message)
}

fn find_cluster<'a>(region: &'a Region, request: &Value) -> Result<&'a Cluster> {
    let name = request.require_str(if request.has_field("name") { "name" } else { "clusterName" })?;
    region.clusters.get(name).ok_or_else(|| not_found("cluster", name))
}

fn find_nodegroup<'a>(region: &'a Region, request: &Value, view: ReadView) -> Result<&'a Nodegroup> {
    let (cluster, name) = (find_cluster(region, request)?, request.require_str("nodegroupName")?);
    region.groups.read(&format_nodegroup_key(&cluster.name, name), view).ok_or_else(|| not_found("node group", name))
}

/// A copy of the group's current state, to modify and pass to [`lifecycle::start_operation`].
fn clone_nodegroup(cx: &Context, request: &Value) -> Result<Nodegroup> {
    find_nodegroup(cx.region, request, ReadView::consistent(cx.view.now)).cloned()
}

fn get_injected_failure(cx: &Context) -> Option<Issue> {
    cx.call.async_failure.map(Issue::from_code)
}

fn list_groups(region: &Region, request: &Value, view: ReadView) -> Result {
    let (cluster, pager) = (&find_cluster(region, request)?.name, create_pager(request)?);
    let groups = region.groups.read_after(&format_nodegroup_key(cluster, &pager.after), view).map(|(_, group)| group);
    let names = groups.take_while(|group| group.cluster == *cluster).map(|group| (&group.name, json!(group.name)));
    let (page, token) = pager.take_page(names);
    Ok(json!({"nodegroups": page, "nextToken": token}))
}

/// The updates of the request's node group or, without `nodegroupName`, of its cluster.
fn find_updates<'a>(region: &'a Region, request: &Value, view: ReadView) -> Result<&'a BTreeMap<String, Update>> {
    if request.has_field("nodegroupName") {
        Ok(&find_nodegroup(region, request, view)?.updates)
    } else {
        Ok(&find_cluster(region, request)?.updates)
    }
}

/// ST-5: updates are listed in the order of their random ids.
fn list_updates(region: &Region, request: &Value, view: ReadView) -> Result {
    let ids = find_updates(region, request, view)?.keys();
    let (page, token) = create_pager(request)?.take_page(ids.map(|id| (id, json!(id))));
    Ok(json!({"updateIds": page, "nextToken": token}))
}

/// ST-5: without `nodegroupName` a group's update is not found.
fn describe_update(region: &Region, request: &Value, view: ReadView) -> Result {
    let id = request.require_str("updateId")?;
    let update = find_updates(region, request, view)?.get(id).ok_or_else(|| not_found("update", id))?;
    Ok(json!({"update": update.describe(id)}))
}

/// ST-9, ST-10: deletion is asynchronous. It is rejected during an update, and accepted during creation or deletion.
fn delete(cx: &mut Context, request: &Value) -> Result {
    let mut group = clone_nodegroup(cx, request)?;
    match group.status {
        NodegroupStatus::Updating => {
            return Err(resource_in_use("Nodegroup cannot be deleted while it is being updated"));
        }
        NodegroupStatus::Deleting => return Ok(json!({"nodegroup": group.describe(cx.region)})),
        _ => {}
    }
    group.status = NodegroupStatus::Deleting;
    group.issues.clear();
    (group.asg.size.min, group.asg.size.desired) = (0, 0);
    group.asg.start_resize();
    let response = json!({"nodegroup": group.describe(cx.region)});
    cx.region.counts.groups_deleted += 1;
    lifecycle::start_operation(cx, group, Operation::Delete, get_injected_failure(cx));
    Ok(response)
}

/// ST-11: tag calls have error codes of their own.
fn edit_tags(cx: &mut Context, request: &Value, count: usize, edit: impl FnOnce(&mut Tags) -> Result<()>) -> Result {
    let arn = request.require_str("resourceArn")?;
    let path = arn.split_once(":nodegroup/").and_then(|(_, path)| path.rsplit_once('/'));
    let group = path.and_then(|(key, _)| cx.region.groups.edit(key, cx.view)).filter(|group| group.arn == arn);
    let group = group.ok_or_else(|| SimError::new(404, "NotFoundException", format!("Resource not found: {arn}")))?;
    let checked_edit = || {
        require!((1..=MAX_TAGS).contains(&count), "A call takes between 1 and {MAX_TAGS} tags, not {count}.");
        edit(&mut group.tags)
    };
    checked_edit().map_err(|error| SimError::new(400, "BadRequestException", error.message))?;
    Ok(json!({}))
}
