//! Actions on whole launch templates, and on their tags.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    PAGE_FIELDS,
    template::{Template, TemplateReference},
    version_actions::{parse_description, parse_template_data},
};
use crate::aws::{
    error::{Result, SimError, require},
    fields::Fields,
    filters::{FilterDefinitions, Filters},
    ids::generate_ec2_id,
    paging::Pager,
    state::Context,
    table::ReadView,
    tags::{self, Tags},
};

/// EC-4: the filters that DescribeLaunchTemplates accepts in addition to those on tags.
const FILTERS: FilterDefinitions = &[("launch-template-name", "LaunchTemplateName"), ("create-time", "CreateTime")];

pub fn create(cx: &mut Context, request: &Value) -> Result {
    let name = request.require_str("LaunchTemplateName")?;
    TemplateReference::Name(name).validate_format()?;
    let mut template = Template::new(generate_ec2_id("lt", &mut cx.region.rng), name.into(), cx.view.now);
    template.add_version(parse_template_data(request, None)?, parse_description(request)?, cx.view.now);
    for specification in request.get_list("TagSpecifications") {
        cx.require_permission("ec2:CreateTags")?;
        let kind = specification.require_str("ResourceType")?;
        require!(kind == "launch-template", "'{kind}' is not a valid taggable resource type for this operation.");
        tags::add(&mut template.tags, tags::from_list(specification.get_list("Tags"))?)?;
    }
    if cx.region.templates.read(TemplateReference::Name(name), ReadView::consistent(cx.view.now)).is_ok() {
        let code = "InvalidLaunchTemplateName.AlreadyExistsException";
        return Err(SimError::new(400, code, "Launch template name already in use."));
    }
    let response = json!({"LaunchTemplate": template.describe()});
    cx.region.templates.insert(template, cx.view);
    cx.region.counts.templates_created += 1;
    Ok(response)
}

pub fn modify(cx: &mut Context, request: &Value) -> Result {
    let template = cx.region.templates.edit(TemplateReference::from_ec2_request(request)?, cx.view)?;
    template.default_version = template.find_version(request.require_str("DefaultVersion")?)?.number;
    Ok(json!({"LaunchTemplate": template.describe()}))
}

pub fn delete(cx: &mut Context, request: &Value) -> Result {
    let template = cx.region.templates.remove(TemplateReference::from_ec2_request(request)?, cx.view)?;
    Ok(json!({"LaunchTemplate": template.describe()}))
}

pub fn describe(cx: &mut Context, request: &Value) -> Result {
    let (templates, view) = (&cx.region.templates, cx.view);
    let (pager, filters) = (Pager::new(request, PAGE_FIELDS, 1..=200)?, Filters::parse(request, FILTERS)?);
    let ids = request.get_strings("LaunchTemplateIds").into_iter().map(TemplateReference::Id);
    let names = request.get_strings("LaunchTemplateNames").into_iter().map(TemplateReference::Name);
    let named = ids.chain(names).map(|reference| templates.read(reference, view)).collect::<Result<Vec<_>>>()?;
    let by_id = |found: Vec<_>| {
        found.into_iter().map(|template: &'_ Template| (&template.id, template)).collect::<BTreeMap<_, _>>()
    };
    let candidates: Box<dyn Iterator<Item = (&String, &Template)>> = match find_exact_names(request) {
        _ if !named.is_empty() => Box::new(by_id(named).into_iter()),
        Some(names) => {
            let found = names.into_iter().filter_map(|name| templates.read(TemplateReference::Name(name), view).ok());
            Box::new(by_id(found.collect()).into_iter())
        }
        None => Box::new(templates.by_id.read_after(&pager.after, view)),
    };
    let items =
        candidates.map(|(id, template)| (id, template.describe())).filter(|(_, item)| filters.matches_item(item));
    let (page, token) = pager.take_page(items);
    Ok(json!({"LaunchTemplates": page, "NextToken": token}))
}

/// The values of a name filter without wildcards, which the name index resolves without a scan.
fn find_exact_names(request: &Value) -> Option<Vec<&str>> {
    let filter = request.get_list("Filters").iter().find(|filter| filter["Name"] == "launch-template-name")?;
    Some(filter.get_strings("Values")).filter(|names| !names.iter().any(|name| name.contains(['*', '?'])))
}

pub fn create_tags(cx: &mut Context, request: &Value) -> Result {
    let added = tags::from_list(request.get_list("Tags"))?;
    require!(!added.is_empty(), "The request must contain the parameter Tags.");
    edit_tags(cx, request, |tags| tags::add(tags, added.clone()))
}

pub fn delete_tags(cx: &mut Context, request: &Value) -> Result {
    edit_tags(cx, request, |tags| {
        match request.get_list("Tags") {
            // Without `Tags`, EC2 deletes all tags.
            [] => tags.clear(),
            removed => removed.iter().for_each(|tag| tags::remove(tags, tag)),
        }
        Ok(())
    })
}

fn edit_tags(cx: &mut Context, request: &Value, edit: impl Fn(&mut Tags) -> Result<()>) -> Result {
    let ids = request.get_strings("Resources");
    require!(!ids.is_empty(), "The request must contain the parameter Resources.");
    for id in ids {
        edit(&mut cx.region.templates.edit(TemplateReference::Id(id), cx.view)?.tags)?;
    }
    Ok(json!({}))
}
