//! The user data fragments that a pool adds to the bootstrap, and their offline checks.

use super::{
    Diagnostic, ERROR, Family, WARNING, bottlerocket, check,
    data::{check_size, decode_if_base64},
    format::{AL2_BOOTSTRAP, Format},
    mime::{self, NewPart},
    node_config, powershell, script,
};
use crate::{
    api::{eksconfig_spec::NodeConfigFragment, launch_template::LaunchTemplateSpec},
    util::json::get_non_empty,
};

#[derive(Clone, Copy, Default)]
pub struct UserDataFragments<'a> {
    pub script: Option<&'a str>,
    pub node_config: Option<&'a NodeConfigFragment>,
    pub bottlerocket: Option<&'a str>,
}

impl<'a> UserDataFragments<'a> {
    pub fn from_template(template: &'a LaunchTemplateSpec) -> Self {
        template.user_data.as_ref().map_or_else(Self::default, |user_data| Self {
            script: get_non_empty(&user_data.script),
            node_config: user_data.node_config.as_ref(),
            bottlerocket: user_data.bottlerocket.as_deref(),
        })
    }

    /// An empty fragment also identifies the family, which lets a user specify it for an unknown image.
    pub(super) fn detect_family(&self) -> Option<Family> {
        if self.node_config.is_some() {
            Some(Family::Al2023)
        } else if self.bottlerocket.is_some() {
            Some(Family::Bottlerocket)
        } else {
            (Format::detect(&self.get_normalized_script()?) == Format::PowerShell).then_some(Family::Windows)
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.get_normalized_script().is_none() && self.build_node_config_part().is_none() && self.settings().is_none()
    }

    pub(super) fn settings(&self) -> Option<&'a str> {
        self.bottlerocket.filter(|text| !text.trim().is_empty())
    }

    pub(super) fn build_node_config_part(&self) -> Option<NewPart> {
        node_config::build_part(&self.node_config?.0)
    }

    pub(super) fn build_script_part(&self) -> Option<NewPart> {
        let script = self.get_normalized_script()?;
        let body = match script.trim_start() {
            from_shebang if from_shebang.starts_with("#!") => from_shebang.to_owned(),
            _ => format!("#!/bin/bash\n{script}"),
        };
        // The name sorts first, so the script runs before whatever joins the node.
        Some(NewPart { content_type: mime::SHELL_SCRIPT, filename: Some("00-script"), body })
    }

    /// The script as lines for a `<powershell>` block; empty without one.
    pub(super) fn format_powershell(&self) -> String {
        let script = self
            .get_normalized_script()
            .and_then(|script| normalize_script(powershell::strip_tags(&script).unwrap_or(&script)));
        script.map(|script| powershell::escape_script(&script)).unwrap_or_default()
    }

    fn get_normalized_script(&self) -> Option<String> {
        normalize_script(self.script?)
    }
}

/// Removes a byte order mark, CRLF and surrounding blank lines, so that saving in another editor causes no rollout.
fn normalize_script(script: &str) -> Option<String> {
    let script = script.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    (!script.trim().is_empty()).then(|| format!("{}\n", script.trim_matches('\n')))
}

/// Checks the fragments without the bootstrap. `family` is `None` if it is not known yet.
pub fn check_fragments(family: Option<Family>, fragments: &UserDataFragments) -> Vec<Diagnostic> {
    let (script, node_config, settings) =
        (fragments.get_normalized_script(), fragments.build_node_config_part(), fragments.settings());
    let sizes = [
        ("script", script.as_ref().map_or(0, String::len)),
        ("nodeConfig", node_config.as_ref().map_or(0, |part| part.body.len())),
        ("bottlerocket", settings.map_or(0, str::len)),
    ];
    if let Err(diagnostic) = check_size(sizes.iter().map(|(_, size)| size).sum()) {
        let largest = sizes.iter().max_by_key(|(_, size)| size).map(|(field, _)| (*field).into());
        return Diagnostic { field: largest, ..diagnostic }.into();
    }

    let family = family.or_else(|| fragments.detect_family());
    let mut diagnostics = Vec::new();
    diagnostics.extend(
        script.and_then(|script| check_script(family, &script)).map(|diagnostic| diagnostic.with_field("script")),
    );
    if let Some(fragment) = fragments.node_config
        && node_config.is_some()
    {
        diagnostics.extend(check_family(Family::Al2023, family).map(|diagnostic| diagnostic.with_field("nodeConfig")));
        diagnostics.extend(node_config::check_fragment(fragment));
    }
    if let Some(settings) = settings {
        let diagnostic = check_family(Family::Bottlerocket, family).or_else(|| check_settings(settings));
        diagnostics.extend(diagnostic.map(|diagnostic| diagnostic.with_field("bottlerocket")));
    }
    diagnostics
}

fn check_family(required: Family, family: Option<Family>) -> Option<Diagnostic> {
    let family = family.filter(|family| *family != required)?;
    let alternative = match family {
        Family::Al2023 => "`script` or `nodeConfig`",
        Family::Al2 | Family::Windows => "`script`",
        Family::Bottlerocket => "`bottlerocket`",
    };
    Some(ERROR.with_message(format!(
        "works only on {required}, and these nodes run {family}: use {alternative}, or choose another image"
    )))
}

const BASE64_MESSAGE: &str = "is base64-encoded: provide plain text, which ekspool encodes";

fn check_script(family: Option<Family>, script: &str) -> Option<Diagnostic> {
    if decode_if_base64(script.as_bytes()).is_some() {
        return Some(ERROR.with_message(BASE64_MESSAGE));
    }
    let message = match (Format::detect(script), family) {
        (_, Some(Family::Bottlerocket)) => {
            "cannot run on Bottlerocket, which has no shell: set up a bootstrap container in `bottlerocket`"
        }
        (Format::Mime | Format::CloudConfig | Format::CloudInitOther, _) => {
            "is a MIME or cloud-init document: provide only the commands, or put the complete user data in `secretRef`"
        }
        (Format::NodeConfig, _) if script.starts_with("---") || script.starts_with("apiVersion:") => {
            "is a NodeConfig: put what is under its `spec` in `nodeConfig`"
        }
        (Format::Script, Some(Family::Windows)) => {
            "starts with #!, and these nodes run Windows: write it in PowerShell"
        }
        (Format::PowerShell, Some(Family::Al2 | Family::Al2023)) => {
            "is PowerShell, and these nodes run Amazon Linux: write it as a shell script"
        }
        (Format::PowerShell, _) if powershell::strip_tags(script).is_none() => {
            "must be one closed <powershell> block or commands without tags: put any other content in `secretRef`"
        }
        (_, Some(Family::Al2023)) => {
            let line = script::find_use_line(script, AL2_BOOTSTRAP)?;
            return Some(WARNING.with_message(format!("line {line}: {}", check::NO_BOOTSTRAP_SCRIPT)));
        }
        _ => return None,
    };
    Some(ERROR.with_message(message))
}

fn check_settings(settings: &str) -> Option<Diagnostic> {
    if decode_if_base64(settings.as_bytes()).is_some() {
        return Some(ERROR.with_message(BASE64_MESSAGE));
    }
    match bottlerocket::parse(settings) {
        Ok(table) => bottlerocket::has_keys_outside_settings(&table)
            .then(|| ERROR.with_message(bottlerocket::KEYS_OUTSIDE_SETTINGS)),
        Err(cause) => Some(ERROR.with_message(cause)),
    }
}
