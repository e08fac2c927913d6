//! Actions on launch template versions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    PAGE_FIELDS,
    template::{Template, TemplateReference, Version, decode_user_data},
};
use crate::aws::{
    eks::nodegroup::Issue,
    error::{Result, require},
    fields::{Fields, missing_parameter},
    filters::{FilterDefinitions, Filters},
    paging::Pager,
    state::Context,
};

const FILTERS: FilterDefinitions = &[
    ("create-time", "CreateTime"),
    ("image-id", "LaunchTemplateData.ImageId"),
    ("instance-type", "LaunchTemplateData.InstanceType"),
    ("is-default-version", "DefaultVersion"),
];

/// EC-3: the request's fields override those of `source`. EC-1: EC2 validates little else.
pub fn parse_template_data(request: &Value, source: Option<&Value>) -> Result {
    let requested = request["LaunchTemplateData"].as_object().filter(|fields| !fields.is_empty());
    let mut fields = source.and_then(Value::as_object).cloned().unwrap_or_default();
    fields.extend(requested.ok_or_else(|| missing_parameter("LaunchTemplateData"))?.clone());
    let data = Value::from(fields);
    decode_user_data(&data)?;
    // EC-9: `InstanceType` and `InstanceRequirements` are mutually exclusive.
    require!(
        !(data.has_field("InstanceType") && data.has_field("InstanceRequirements")),
        "InstanceType and InstanceRequirements cannot be specified together."
    );
    for specification in data.get_list("TagSpecifications") {
        require!(!specification.get_list("Tags").is_empty(), "A tag specification must have at least one tag.");
    }
    Ok(data)
}

/// EC-2: a description has at most 255 characters.
pub fn parse_description(request: &Value) -> Result<Option<&str>> {
    let description = request.get_str("VersionDescription");
    require!(description.is_none_or(|text| text.chars().count() <= 255), "VersionDescription exceeds 255 characters.");
    Ok(description)
}

pub fn create(cx: &mut Context, request: &Value) -> Result {
    let template = cx.region.templates.edit(TemplateReference::from_ec2_request(request)?, cx.view)?;
    let source = request.get_str("SourceVersion").map(|selector| template.find_version(selector)).transpose()?;
    let data = parse_template_data(request, source.map(|version| &version.data))?;
    let version = template.add_version(data, parse_description(request)?, cx.view.now);
    cx.region.counts.template_versions_created += 1;
    // LT-13: adding a version to an EKS-owned template degrades its node group.
    if let Some(group) = template.owner_nodegroup_key.as_ref().and_then(|key| cx.region.groups.current_mut(key)) {
        group.issues = vec![Issue::from_code("Ec2LaunchTemplateVersionMismatch")];
    }
    Ok(json!({"LaunchTemplateVersion": template.describe_version(&version)}))
}

/// EC-7: the response reports a failure for each version that is the default or does not exist.
pub fn delete(cx: &mut Context, request: &Value) -> Result {
    let template = cx.region.templates.edit(TemplateReference::from_ec2_request(request)?, cx.view)?;
    let numbers = request
        .get_strings("Versions")
        .into_iter()
        .map(|text| template.resolve_version_number(text))
        .collect::<Result<Vec<_>>>()?;
    require!((1..=200).contains(&numbers.len()), "Specify between 1 and 200 versions.");
    let (mut deleted, mut failed) = (Vec::new(), Vec::new());
    for number in numbers {
        let error = if number == template.default_version {
            Some(json!({"Code": "unexpectedError", "Message": "The default version cannot be deleted."}))
        } else if template.versions.remove(&number).is_none() {
            Some(json!({"Code": "launchTemplateVersionDoesNotExist", "Message": "The version does not exist."}))
        } else {
            None
        };
        let list = if error.is_some() { &mut failed } else { &mut deleted };
        list.push(json!({
            "LaunchTemplateId": template.id,
            "LaunchTemplateName": template.name,
            "VersionNumber": number,
            "ResponseError": error,
        }));
    }
    Ok(json!({
        "SuccessfullyDeletedLaunchTemplateVersions": deleted,
        "UnsuccessfullyDeletedLaunchTemplateVersions": failed,
    }))
}

/// EC-4, EC-5: a page has at most 200 versions. Without a template, only `$Latest` and `$Default` are listed.
pub fn describe(cx: &mut Context, request: &Value) -> Result {
    let (pager, filters) = (Pager::new(request, PAGE_FIELDS, 1..=200)?, Filters::parse(request, FILTERS)?);
    let region = &*cx.region;
    let selected: Box<dyn Iterator<Item = (&Template, &Version)>> =
        if request.has_field("LaunchTemplateId") || request.has_field("LaunchTemplateName") {
            let template = region.templates.read(TemplateReference::from_ec2_request(request)?, cx.view)?;
            Box::new(select_versions(template, request)?.into_iter())
        } else {
            let selectors = request.get_strings("Versions");
            require!(
                !selectors.is_empty() && selectors.iter().all(|selector| ["$Latest", "$Default"].contains(selector)),
                "Without a launch template ID or name, the versions must be $Latest or $Default."
            );
            // All ids have the same length, so this prefix sorts directly before the last page's final template.
            let templates = region.templates.by_id.read_after(pager.after.get(..19).unwrap_or_default(), cx.view);
            Box::new(templates.flat_map(|(_, template)| select_versions(template, request).unwrap_or_default()))
        };
    let items = selected.map(|(template, version)| {
        let mut item = template.describe_version(version);
        // EC-9: an SSM alias is resolved only with `ResolveAlias`.
        let alias = version.data.get_str("ImageId").and_then(|id| id.strip_prefix("resolve:ssm:"));
        if request.is_true("ResolveAlias")
            && let Some(id) = alias.and_then(|name| region.images.get_parameter(name))
        {
            item["LaunchTemplateData"]["ImageId"] = id.into();
        }
        (format!("{}/{:020}", template.id, version.number), item)
    });
    let (page, token) = pager.take_page(items.filter(|(_, item)| filters.matches_item(item)));
    Ok(json!({"LaunchTemplateVersions": page, "NextToken": token}))
}

/// The versions that the request selects, oldest first.
fn select_versions<'a>(template: &'a Template, request: &Value) -> Result<Vec<(&'a Template, &'a Version)>> {
    let bound = |field: &str, default: u64| {
        request.get_str(field).map_or(Ok(default), |text| template.resolve_version_number(text))
    };
    let range = bound("MinVersion", 0)?..=bound("MaxVersion", u64::MAX)?;
    let named = request
        .get_strings("Versions")
        .into_iter()
        .map(|text| template.find_version(text).map(|version| (&version.number, version)));
    let mut versions = named.collect::<Result<BTreeMap<_, _>>>()?;
    if versions.is_empty() {
        versions.extend(&template.versions);
    }
    Ok(versions
        .into_values()
        .filter(|version| range.contains(&version.number))
        .map(|version| (template, &**version))
        .collect())
}
