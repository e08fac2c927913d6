//! Launch templates and their versions.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::aws::{
    error::{Result, SimError},
    fields::{Fields, is_valid_name},
    table::{ReadView, Table},
    tags::{self, Tags},
};

/// UD-6: user data has at most 16,384 bytes before base64 encoding.
pub const MAX_USER_DATA: usize = 16_384;

pub struct Version {
    pub number: u64,
    pub data: Value,
    description: Option<String>,
    created: Timestamp,
}

#[derive(Clone)]
pub struct Template {
    pub id: String,
    pub name: String,
    pub default_version: u64,
    pub versions: BTreeMap<u64, Arc<Version>>,
    pub tags: Tags,
    /// The key of the node group for which EKS created this template (LT-13).
    pub owner_nodegroup_key: Option<String>,
    /// The number of a deleted version is not used again (EC-1).
    last_number: u64,
    created: Timestamp,
}

impl Template {
    pub fn new(id: String, name: String, created: Timestamp) -> Self {
        let (versions, tags) = Default::default();
        Self { id, name, default_version: 1, versions, tags, owner_nodegroup_key: None, last_number: 0, created }
    }

    pub fn add_version(&mut self, data: Value, description: Option<&str>, created: Timestamp) -> Arc<Version> {
        self.last_number += 1;
        let description = description.map(String::from);
        let version = Arc::new(Version { number: self.last_number, data, description, created });
        self.versions.insert(version.number, version.clone());
        version
    }

    fn latest_version(&self) -> u64 {
        self.versions.keys().next_back().copied().unwrap_or_default()
    }

    /// The version number that `selector`, a number or an alias, resolves to. The version may not exist.
    pub fn resolve_version_number(&self, selector: &str) -> Result<u64> {
        match selector {
            "$Latest" => Ok(self.latest_version()),
            "$Default" => Ok(self.default_version),
            number => number
                .parse()
                .map_err(|_| SimError::invalid_parameter(format!("Invalid launch template version: {number}"))),
        }
    }

    /// EC-6: a missing version has its own error code.
    pub fn find_version(&self, selector: &str) -> Result<&Arc<Version>> {
        self.versions.get(&self.resolve_version_number(selector)?).ok_or_else(|| {
            let message =
                format!("Could not find the specified version {selector} for the launch template with ID {}.", self.id);
            SimError::new(400, "InvalidLaunchTemplateId.VersionNotFound", message)
        })
    }

    pub fn describe(&self) -> Value {
        json!({
            "LaunchTemplateId": self.id,
            "LaunchTemplateName": self.name,
            "CreateTime": format!("{:.3}", self.created),
            "DefaultVersionNumber": self.default_version,
            "LatestVersionNumber": self.latest_version(),
            "Tags": (!self.tags.is_empty()).then(|| tags::to_list(&self.tags)),
        })
    }

    pub fn describe_version(&self, version: &Version) -> Value {
        json!({
            "LaunchTemplateId": self.id,
            "LaunchTemplateName": self.name,
            "VersionNumber": version.number,
            "VersionDescription": version.description,
            "CreateTime": format!("{:.3}", version.created),
            "DefaultVersion": version.number == self.default_version,
            "LaunchTemplateData": version.data,
        })
    }
}

#[derive(Clone, Copy)]
pub enum TemplateReference<'a> {
    Id(&'a str),
    Name(&'a str),
}

impl<'a> TemplateReference<'a> {
    /// LT-1: a request has either the id or the name.
    pub fn parse(request: &'a Value, [id, name]: [&str; 2]) -> Result<Self> {
        match (request.get_str(id), request.get_str(name)) {
            (Some(id), None) => Ok(Self::Id(id)),
            (None, Some(name)) => Ok(Self::Name(name)),
            _ => Err(SimError::invalid_parameter(
                "Either provide launch template ID or launch template name in the request.",
            )),
        }
    }

    pub fn from_ec2_request(request: &'a Value) -> Result<Self> {
        Self::parse(request, ["LaunchTemplateId", "LaunchTemplateName"])
    }

    /// EC-2, EC-6: a malformed id and a malformed name have different error codes.
    pub fn validate_format(self) -> Result<()> {
        let (code, text) = match self {
            Self::Id(id) if !id.strip_prefix("lt-").is_some_and(|digits| is_valid_name(digits, 17..=17, "")) => {
                ("InvalidLaunchTemplateId.Malformed", id)
            }
            Self::Name(name) if !is_valid_name(name, 3..=128, "().-/_") => {
                ("InvalidLaunchTemplateName.MalformedException", name)
            }
            _ => return Ok(()),
        };
        Err(SimError::new(400, code, format!("The specified launch template ID or name {text} is not valid.")))
    }

    /// EC-6: a missing id and a missing name have different error codes.
    fn not_found(self) -> SimError {
        let (code, kind, text) = match self {
            Self::Id(id) => ("InvalidLaunchTemplateId.NotFound", "ID", id),
            Self::Name(name) => ("InvalidLaunchTemplateName.NotFoundException", "name", name),
        };
        SimError::new(400, code, format!("The specified launch template, with template {kind} {text}, does not exist."))
    }
}

pub struct Templates {
    pub by_id: Table<Template>,
    /// Outlives a template, so that a stale read can still find it.
    ids_by_name: HashMap<String, String>,
}

impl Templates {
    pub fn new() -> Self {
        Self { by_id: Table::new(), ids_by_name: HashMap::new() }
    }

    pub fn insert(&mut self, template: Template, view: ReadView) {
        let id = template.id.clone();
        self.ids_by_name.insert(template.name.clone(), id.clone());
        self.by_id.insert(&id, template, view);
    }

    pub fn read(&self, reference: TemplateReference, view: ReadView) -> Result<&Template> {
        self.by_id.read(&self.resolve_id(reference)?, view).ok_or_else(|| reference.not_found())
    }

    pub fn edit(&mut self, reference: TemplateReference, view: ReadView) -> Result<&mut Template> {
        self.by_id.edit(&self.resolve_id(reference)?, view).ok_or_else(|| reference.not_found())
    }

    pub fn remove(&mut self, reference: TemplateReference, view: ReadView) -> Result<Template> {
        self.by_id.remove(&self.resolve_id(reference)?, view).ok_or_else(|| reference.not_found())
    }

    fn resolve_id(&self, reference: TemplateReference) -> Result<String> {
        reference.validate_format()?;
        match reference {
            TemplateReference::Id(id) => Ok(id.into()),
            TemplateReference::Name(name) => self.ids_by_name.get(name).cloned().ok_or_else(|| reference.not_found()),
        }
    }
}

/// The decoded user data of a version, empty if it has none. UD-6: it must be base64, and at most 16,384 bytes.
pub fn decode_user_data(data: &Value) -> Result<Vec<u8>> {
    let malformed = |message: &str| SimError::new(400, "InvalidUserData.Malformed", message);
    match BASE64_STANDARD.decode(data.get_str("UserData").unwrap_or_default()) {
        Ok(bytes) if bytes.len() > MAX_USER_DATA => Err(malformed("User data is limited to 16384 bytes.")),
        Ok(bytes) => Ok(bytes),
        Err(_) => Err(malformed("Invalid BASE64 encoding of user data.")),
    }
}
