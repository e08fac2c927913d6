//! Combines a pool's user data fragments with the bootstrap for its nodes.

use super::{
    ClusterJoin, Diagnostic, ERROR, Family, NodeRegistration, UserData, UserDataFragments, bottlerocket,
    check_fragments,
    data::gunzip,
    fail_on_errors,
    format::{Format, detect_family},
    join::Join,
    mime::{self, Multipart, NewPart},
    powershell,
};

/// The source of the bootstrap.
#[derive(Clone, Copy, Debug)]
pub enum RenderBase<'a> {
    /// The template specifies no AMI, so EKS adds its own bootstrap.
    EksMerges,
    /// The MachinePool's bootstrap data. Without fragments it is used unmodified.
    Bootstrap(&'a UserData),
    /// A custom AMI without bootstrap data, so ekspool generates the bootstrap.
    Join(&'a ClusterJoin, &'a NodeRegistration),
}

/// Renders the user data of a managed template.
///
/// `family` is `None` for an image whose operating system is unknown. It is then detected from the other inputs.
pub fn render(
    family: Option<Family>,
    base: RenderBase,
    fragments: &UserDataFragments,
) -> Result<Option<UserData>, Vec<Diagnostic>> {
    let text = match base {
        RenderBase::EksMerges if fragments.is_empty() => return Ok(None),
        RenderBase::Bootstrap(data) if fragments.is_empty() => return Ok(Some(data.clone())),
        RenderBase::EksMerges => render_without_bootstrap(resolve_family(family, fragments)?, fragments),
        RenderBase::Join(cluster, registration) => {
            render_with_join(resolve_family(family, fragments)?, &Join::new(cluster)?, registration, fragments)?
        }
        RenderBase::Bootstrap(data) => {
            let bytes = gunzip(data.as_bytes()).map_err(report_invalid_bootstrap)?;
            let text = str::from_utf8(&bytes).map_err(|_| report_invalid_bootstrap("is not UTF-8 text"))?;
            // Any other format is for cloud-init, where a script is added in the same way on AL2 and AL2023.
            let family = family.or(detect_family(text)).or(fragments.detect_family()).or(Some(Family::Al2));
            render_with_bootstrap(resolve_family(family, fragments)?, text, fragments)?
        }
    };
    Ok(Some(UserData::from_rendered(text)?))
}

/// The family to render for, if the fragments are valid for it.
fn resolve_family(family: Option<Family>, fragments: &UserDataFragments) -> Result<Family, Vec<Diagnostic>> {
    fail_on_errors(check_fragments(family, fragments))?;
    family.or_else(|| fragments.detect_family()).ok_or_else(|| {
        ERROR
            .with_message(
                "cannot detect the image's operating system, which is needed to generate its bootstrap: under \
                 awsLaunchTemplate.userData set `nodeConfig: {}` for AL2023, `bottlerocket: \"\"` for Bottlerocket or \
                 a `script` in <powershell> tags for Windows, or provide the complete user data in `secretRef`",
            )
            .into()
    })
}

fn render_without_bootstrap(family: Family, fragments: &UserDataFragments) -> String {
    match family {
        Family::Al2 | Family::Al2023 => render_multipart(None, fragments),
        Family::Bottlerocket => fragments.settings().unwrap_or_default().to_owned(),
        Family::Windows => powershell::wrap_in_tags(&fragments.format_powershell()),
    }
}

fn render_with_join(
    family: Family,
    join: &Join,
    registration: &NodeRegistration,
    fragments: &UserDataFragments,
) -> Result<String, Diagnostic> {
    Ok(match family {
        Family::Al2 => render_multipart(Some(join.render_al2(registration)), fragments),
        Family::Al2023 => render_multipart(Some(join.render_al2023(registration)), fragments),
        Family::Bottlerocket => render_bottlerocket(join.render_bottlerocket(), fragments)?,
        Family::Windows => powershell::wrap_in_tags(&(fragments.format_powershell() + &join.render_windows())),
    })
}

fn render_with_bootstrap(family: Family, text: &str, fragments: &UserDataFragments) -> Result<String, Diagnostic> {
    let unsupported_format = || report_invalid_bootstrap(format!("is not in a format that {family} supports"));
    match (family, Format::detect(text)) {
        (Family::Al2 | Family::Al2023, Format::Mime) => Multipart::parse(text)
            .map_err(report_invalid_bootstrap)?
            .with_parts_added(fragments.build_script_part(), fragments.build_node_config_part())
            .ok_or_else(|| report_invalid_bootstrap("lacks its closing MIME boundary")),
        (Family::Al2 | Family::Al2023, format) => {
            let content_type = format.content_type().ok_or_else(unsupported_format)?;
            Ok(render_multipart(Some(NewPart::unnamed(content_type, text.to_owned())), fragments))
        }
        (Family::Bottlerocket, _) => {
            render_bottlerocket(bottlerocket::parse(text).map_err(report_invalid_bootstrap)?, fragments)
        }
        (Family::Windows, _) => {
            let (opening, rest) = text.split_at(powershell::find_body_start(text).ok_or_else(unsupported_format)?);
            Ok(format!("{opening}\n{}{rest}", fragments.format_powershell()))
        }
    }
}

/// The script goes first to run before the bootstrap, and the NodeConfig last because later NodeConfigs take
/// precedence.
fn render_multipart(bootstrap: Option<NewPart>, fragments: &UserDataFragments) -> String {
    mime::write([fragments.build_script_part(), bootstrap, fragments.build_node_config_part()].into_iter().flatten())
}

fn render_bottlerocket(base: toml::Table, fragments: &UserDataFragments) -> Result<String, Diagnostic> {
    let overlay = bottlerocket::parse(fragments.settings().unwrap_or_default());
    bottlerocket::merge_to_string(base, overlay.map_err(|cause| ERROR.with_message(cause).with_field("bottlerocket"))?)
}

fn report_invalid_bootstrap(cause: impl std::fmt::Display) -> Diagnostic {
    ERROR.with_message(format!(
        "cannot be added to the MachinePool's bootstrap data, which {cause}; correct that data, or remove \
         awsLaunchTemplate.userData"
    ))
}
