//! The value of the annotation `ekspool.dev/retry`. Any new value is a request, and a prefix makes it a forced one.

use jiff::Timestamp;

const FORCE_PREFIX: &str = "force:";

pub fn format_retry_request(requested_at: Timestamp, is_forced: bool) -> String {
    format!("{}{requested_at}", if is_forced { FORCE_PREFIX } else { "" })
}

pub fn is_forced_retry(value: &str) -> bool {
    value.starts_with(FORCE_PREFIX)
}

/// Unset for a value that `ekspool retry` did not write.
pub fn parse_retry_time(value: &str) -> Option<Timestamp> {
    value.trim_start_matches(FORCE_PREFIX).parse().ok()
}
