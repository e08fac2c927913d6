//! The `<powershell>` block of Windows user data.

use super::data::encode_base64;

pub(super) const BOOTSTRAP: &str = "Start-EKSBootstrap";
const OPEN: &str = "<powershell>";
const CLOSE: &str = "</powershell>";
/// The launch agent looks for these anywhere in the user data, even inside a string.
const AGENT_TAGS: [&str; 5] = ["powershell", "script>", "persist>", "detach>", "runaslocalsystem>"];

pub(super) fn wrap_in_tags(commands: &str) -> String {
    format!("{OPEN}\n{commands}{CLOSE}\n")
}

/// The offset just past the opening tag.
pub(super) fn find_body_start(text: &str) -> Option<usize> {
    text.to_ascii_lowercase().find(OPEN).map(|offset| offset + OPEN.len())
}

pub(super) fn is_closed(text: &str) -> bool {
    text.to_ascii_lowercase().contains(CLOSE)
}

/// The content of `script`, if it consists of exactly one block.
pub(super) fn strip_tags(script: &str) -> Option<&str> {
    let script = script.trim();
    let length = script.to_ascii_lowercase().strip_prefix(OPEN)?.strip_suffix(CLOSE)?.len();
    script.get(OPEN.len()..OPEN.len() + length)
}

/// Returns `script`, or a command that decodes and runs it if the launch agent would parse it incorrectly.
pub(super) fn escape_script(script: &str) -> String {
    let lowercase = script.to_ascii_lowercase().replace("</", "<");
    if script.is_ascii() && !AGENT_TAGS.iter().any(|tag| lowercase.contains(&format!("<{tag}"))) {
        return script.to_owned();
    }
    let encoded = encode_base64(script.as_bytes());
    format!(". ([ScriptBlock]::Create([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String('{encoded}'))))\n")
}
