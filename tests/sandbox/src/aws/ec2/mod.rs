//! EC2.

mod images;
pub mod instance_types;
pub mod network;
pub mod resources;
pub mod template;
mod template_actions;
mod version_actions;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    error::{Result, SimError},
    fields::Fields,
    filters::{FilterDefinitions, Filters},
    paging::Pager,
    state::Context,
};

const PAGE_FIELDS: [&str; 2] = ["MaxResults", "NextToken"];

pub fn handle_action(cx: &mut Context, action: &str, request: &Value) -> Result {
    if request.is_true("DryRun") {
        return Err(SimError::new(412, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."));
    }
    match action {
        "CreateLaunchTemplate" => template_actions::create(cx, request),
        "ModifyLaunchTemplate" => template_actions::modify(cx, request),
        "DeleteLaunchTemplate" => template_actions::delete(cx, request),
        "DescribeLaunchTemplates" => template_actions::describe(cx, request),
        "CreateTags" => template_actions::create_tags(cx, request),
        "DeleteTags" => template_actions::delete_tags(cx, request),
        "CreateLaunchTemplateVersion" => version_actions::create(cx, request),
        "DeleteLaunchTemplateVersions" => version_actions::delete(cx, request),
        "DescribeLaunchTemplateVersions" => version_actions::describe(cx, request),
        "DescribeImages" => images::describe(cx.region, request),
        "DescribeInstanceTypes" => instance_types::describe(request),
        "DescribeSubnets" => network::describe_subnets(cx.region, request),
        "DescribeRouteTables" => network::describe_route_tables(cx.region, request),
        "DescribeSecurityGroups" => network::describe_security_groups(cx.region, request),
        "DescribeKeyPairs" => resources::describe_key_pairs(cx.region, request),
        "DescribePlacementGroups" => resources::describe_placement_groups(cx.region, request),
        "DescribeCapacityReservations" => resources::describe_capacity_reservations(cx.region, request),
        "DescribeInstanceTypeOfferings" => resources::describe_offerings(cx.region, request),
        other => Err(SimError::unknown_action(other)),
    }
}

/// A describe call that selects by id and by filter.
struct DescribeAction {
    response_field: &'static str,
    ids_field: &'static str,
    not_found_code: &'static str,
    filters: FilterDefinitions,
}

impl DescribeAction {
    fn respond<T>(&self, request: &Value, all: &BTreeMap<String, T>, describe: impl Fn(&T) -> Value) -> Result {
        let ids = request.get_strings(self.ids_field);
        if let Some(id) = ids.iter().find(|id| !all.contains_key(**id)) {
            return Err(SimError::new(400, self.not_found_code, format!("The ID '{id}' does not exist")));
        }
        let filters = Filters::parse(request, self.filters)?;
        let selected = all.iter().filter(|(id, _)| ids.is_empty() || ids.contains(&id.as_str()));
        let items = selected.map(|(id, item)| (id, describe(item))).filter(|(_, item)| filters.matches_item(item));
        let (page, token) = Pager::new(request, PAGE_FIELDS, 5..=1000)?.take_page(items);
        Ok(json!({self.response_field: page, "NextToken": token}))
    }
}
