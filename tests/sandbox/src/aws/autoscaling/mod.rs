//! Auto Scaling, for the groups that EKS creates.

pub mod group;
mod warm_pool;

use std::{collections::BTreeSet, ops::Bound};

use serde_json::{Value, json};

use super::{
    eks::nodegroup::Nodegroup,
    error::{Result, SimError, require},
    fields::{Fields, is_valid_name, missing_parameter},
    filters::Filters,
    ids::generate_uuid,
    paging::Pager,
    state::Context,
    table::ReadView,
    tags,
};
use group::{Asg, LAUNCHING, ScalingConfig, TERMINATING};

const NAME: &str = "AutoScalingGroupName";
/// AS-5: a group has at most 50 lifecycle hooks.
const MAX_HOOKS: usize = 50;
/// AS-9: one call adds or removes at most 25 tags.
const MAX_TAGS_PER_CALL: usize = 25;

pub fn handle_action(cx: &mut Context, action: &str, request: &Value) -> Result {
    match action {
        "DescribeAutoScalingGroups" => return describe_groups(cx, request),
        "DescribeLifecycleHooks" => return describe_hooks(cx, request),
        "TerminateInstanceInAutoScalingGroup" => return terminate_instance(cx, request),
        "CreateOrUpdateTags" => edit_tags(cx, request, put_tag)?,
        "DeleteTags" => edit_tags(cx, request, |asg, tag| {
            tags::remove(&mut asg.tags, tag);
            Ok(())
        })?,
        "PutLifecycleHook" => {
            if request.has_field("RoleARN") {
                cx.require_permission("iam:PassRole")?;
            }
            put_hook(find_asg_mut(cx, request.require_str(NAME)?)?, request)?;
        }
        "DeleteLifecycleHook" => {
            let hook = request.require_str("LifecycleHookName")?;
            let removed = find_asg_mut(cx, request.require_str(NAME)?)?.hooks.remove(hook);
            require!(removed.is_some(), "No Lifecycle Hook found with name '{hook}'");
        }
        "SetDesiredCapacity" => set_desired_capacity(find_asg_mut(cx, request.require_str(NAME)?)?, request)?,
        other => return Err(SimError::unknown_action(other)),
    }
    Ok(json!({}))
}

fn find_owner<'a>(cx: &'a Context, asg_name: &str) -> Option<&'a Nodegroup> {
    cx.region.groups.read(cx.region.asg_owners.get(asg_name)?, cx.view)
}

fn find_asg_mut<'a>(cx: &'a mut Context, name: &str) -> Result<&'a mut Asg> {
    let group = cx.region.asg_owners.get(name).and_then(|key| cx.region.groups.edit(key, cx.view));
    group.map(|group| &mut group.asg).ok_or_else(|| not_found(name))
}

fn not_found(name: &str) -> SimError {
    SimError::invalid_parameter(format!("AutoScalingGroup name not found - AutoScalingGroup '{name}' not found"))
}

/// AS-1: a request names at most 50 groups, or up to 100 with `MaxRecords`. Unknown names are omitted.
fn describe_groups(cx: &Context, request: &Value) -> Result {
    let sizes = if request.has_field("MaxRecords") { 1..=100 } else { 1..=50 };
    let named = BTreeSet::from_iter(request.get_strings("AutoScalingGroupNames"));
    let limit = request.get_number_in_range("MaxRecords", sizes.clone())?.unwrap_or_default().max(50);
    require!(named.len() <= limit, "The number of group names that may be passed in is limited to {limit}");
    let (pager, filters) = (Pager::new(request, ["MaxRecords", "NextToken"], sizes)?, Filters::parse(request, &[])?);
    let names: Box<dyn Iterator<Item = &str>> = if named.is_empty() {
        let rest = cx.region.asg_owners.range::<str, _>((Bound::Excluded(pager.after.as_str()), Bound::Unbounded));
        Box::new(rest.map(|(name, _)| name.as_str()))
    } else {
        Box::new(named.into_iter())
    };
    let with_instances = request["IncludeInstances"] != false;
    let items = names
        .filter_map(|name| find_owner(cx, name))
        .filter(|group| {
            !request.has_field("Filters") || filters.matches_item(&json!({"Tags": tags::to_list(&group.asg.tags)}))
        })
        .map(|group| {
            let mut description = group.asg.describe(&cx.region.location, with_instances);
            if with_instances && let Some(instances) = description["Instances"].as_array_mut() {
                instances.extend(warm_pool::describe_instances(group));
            }
            (&group.asg.name, description)
        });
    let (page, token) = pager.take_page(items);
    Ok(json!({"AutoScalingGroups": page, "NextToken": token}))
}

fn edit_tags(cx: &mut Context, request: &Value, change: impl Fn(&mut Asg, &Value) -> Result<()>) -> Result<()> {
    require!(!request.get_list("Tags").is_empty(), "The request must contain at least one tag.");
    require!(request.get_list("Tags").len() <= MAX_TAGS_PER_CALL, "A call takes at most {MAX_TAGS_PER_CALL} tags.");
    request.get_list("Tags").iter().try_for_each(|tag| {
        require!(tag["ResourceType"] == "auto-scaling-group", "The resource type must be auto-scaling-group.");
        change(find_asg_mut(cx, tag.require_str("ResourceId")?)?, tag)
    })
}

fn put_tag(asg: &mut Asg, tag: &Value) -> Result<()> {
    let key = tag.require_str("Key")?;
    let propagate = tag["PropagateAtLaunch"].as_bool().ok_or_else(|| missing_parameter("PropagateAtLaunch"))?;
    tags::add(&mut asg.tags, tags::from_list(std::slice::from_ref(tag))?)?;
    if propagate {
        asg.unpropagated.remove(key);
    } else {
        asg.unpropagated.insert(key.into());
    }
    Ok(())
}

fn describe_hooks(cx: &Context, request: &Value) -> Result {
    let (name, requested_names) = (request.require_str(NAME)?, request.get_strings("LifecycleHookNames"));
    let asg = &find_owner(cx, name).ok_or_else(|| not_found(name))?.asg;
    let hooks =
        asg.hooks.iter().filter(|(hook, _)| requested_names.is_empty() || requested_names.contains(&hook.as_str()));
    let hooks = hooks.map(|(hook, settings)| {
        let mut item = settings.clone();
        item[NAME] = name.into();
        item["LifecycleHookName"] = hook.as_str().into();
        item["GlobalTimeout"] =
            settings["HeartbeatTimeout"].as_u64().map(|seconds| (100 * seconds).min(172_800)).into();
        item
    });
    Ok(json!({"LifecycleHooks": hooks.collect::<Value>()}))
}

/// AS-5: the heartbeat timeout is 30 to 7,200 s. An update keeps the settings that it omits.
fn put_hook(asg: &mut Asg, request: &Value) -> Result<()> {
    let name = request.require_str("LifecycleHookName")?;
    require!(is_valid_name(name, 1..=255, "-_/"), "'{name}' is not a valid lifecycle hook name.");
    request.get_number_in_range("HeartbeatTimeout", 30..=7200)?;
    let mut hook = match asg.hooks.get(name) {
        Some(existing) => existing.clone(),
        None if asg.hooks.len() < MAX_HOOKS => json!({"HeartbeatTimeout": 3600, "DefaultResult": "ABANDON"}),
        None => return Err(SimError::new(400, "LimitExceeded", format!("A group has at most {MAX_HOOKS} hooks."))),
    };
    let settings =
        "LifecycleTransition HeartbeatTimeout DefaultResult NotificationTargetARN NotificationMetadata RoleARN";
    for setting in settings.split(' ').filter(|setting| request.has_field(setting)) {
        hook[setting] = if request[setting] == "" { Value::Null } else { request[setting].clone() };
    }
    require!(
        [LAUNCHING, TERMINATING].contains(&hook.require_str("LifecycleTransition")?),
        "Unknown LifecycleTransition."
    );
    require!(["CONTINUE", "ABANDON"].contains(&hook.require_str("DefaultResult")?), "Unknown DefaultResult.");
    require!(
        hook.has_field("RoleARN") || !hook.has_field("NotificationTargetARN"),
        "'RoleARN' parameter required when 'NotificationTargetARN' parameter is specified."
    );
    asg.hooks.insert(name.into(), hook);
    Ok(())
}

/// AS-8: DescribeNodegroup shows the new size at once.
fn set_desired_capacity(asg: &mut Asg, request: &Value) -> Result<()> {
    let ScalingConfig { min, desired: before, max } = asg.size;
    asg.size.desired = request
        .get_number_in_range("DesiredCapacity", min..=max)?
        .ok_or_else(|| missing_parameter("DesiredCapacity"))?;
    // UV-10: after a scale-up, the update does not remove its surge.
    if asg.size.desired > before {
        asg.surge = 0;
    }
    asg.resize();
    Ok(())
}

/// Scans all groups, which is acceptable because only tests call it.
fn terminate_instance(cx: &mut Context, request: &Value) -> Result {
    let id = request.require_str("InstanceId")?;
    let asgs = cx.region.groups.read_after("", ReadView::consistent(cx.view.now)).map(|(_, group)| &group.asg);
    let name = asgs.into_iter().find(|asg| asg.list_instance_ids().contains(&id)).map(|asg| asg.name.clone());
    let name = name.ok_or_else(|| {
        SimError::invalid_parameter(format!("Instance Id not found - No managed instance found: {id}"))
    })?;
    let asg = find_asg_mut(cx, &name)?;
    if request.is_true("ShouldDecrementDesiredCapacity") {
        require!(asg.size.desired > asg.size.min, "Terminating without replacement would violate the minimum size.");
        asg.size.desired -= 1;
    }
    asg.remove_instance(id);
    asg.resize();
    Ok(json!({"Activity": {
        "ActivityId": generate_uuid(&mut cx.region.rng),
        NAME: name,
        "Description": format!("Terminating EC2 instance: {id}"),
        "Cause": "An instance was taken out of service in response to a user request.",
        "StartTime": format!("{:.3}", cx.view.now),
        "StatusCode": "InProgress",
    }}))
}
