//! Edits a list of conditions in place. Other controllers' conditions and the order are kept, which avoids writes.

use crate::{
    api::{
        diagnostic::{Diagnostic, Reason, Severity},
        status::{Condition, ConditionType},
    },
    util::text::join_items,
};
use jiff::Timestamp;

const MAX_MESSAGE_LENGTH: usize = 4096;

pub struct Conditions<'a> {
    pub list: &'a mut Vec<Condition>,
    pub generation: i64,
    pub now: Timestamp,
}

/// Merges the diagnostics of one severity: the first one's reason, and every message.
pub fn summarize<'n>(diagnostics: impl IntoIterator<Item = &'n Diagnostic>, severity: Severity) -> Option<Diagnostic> {
    let diagnostics: Vec<_> = diagnostics.into_iter().filter(|diagnostic| diagnostic.severity() == severity).collect();
    Some(diagnostics.first()?.reason.with_message(join_items(&diagnostics, "; ")))
}

pub fn truncate(text: &str, max_length: usize) -> &str {
    &text[..text.floor_char_boundary(max_length)]
}

impl Conditions<'_> {
    /// A condition that is true unless `blocker` is set.
    pub fn set_positive(&mut self, kind: ConditionType, blocker: Option<&Diagnostic>) {
        match blocker {
            None => self.set(kind, "True", None, None),
            Some(diagnostic) if diagnostic.reason == Reason::AwsUnavailable && kind == ConditionType::UpToDate => {
                self.set(kind, "Unknown", blocker, None)
            }
            Some(diagnostic) => {
                let severity = match diagnostic.severity() {
                    Severity::Stalled => "Error",
                    Severity::Warning => "Warning",
                    Severity::Waiting => "Info",
                };
                self.set(kind, "False", blocker, Some(severity));
            }
        }
    }

    pub fn set_stalled(&mut self, cause: Option<&Diagnostic>) {
        self.set(ConditionType::Stalled, if cause.is_some() { "True" } else { "False" }, cause, None);
    }

    /// A condition that is present only while it is true.
    pub fn set_optional(&mut self, kind: ConditionType, diagnostic: Option<&Diagnostic>) {
        match diagnostic {
            Some(_) => self.set(kind, "True", diagnostic, None),
            None => self.list.retain(|condition| condition.r#type != kind.as_ref()),
        }
    }

    fn set(&mut self, kind: ConditionType, status: &str, diagnostic: Option<&Diagnostic>, severity: Option<&str>) {
        let existing = self.list.iter().position(|condition| condition.r#type == kind.as_ref());
        let unchanged = existing.map(|index| &self.list[index]).filter(|previous| previous.status == status);
        let unchanged_since = unchanged.map(|previous| previous.last_transition_time);
        let condition = Condition {
            r#type: kind.as_ref().to_owned(),
            status: status.to_owned(),
            // Whole seconds, as CAPA writes them back.
            last_transition_time: unchanged_since
                .unwrap_or(Timestamp::from_second(self.now.as_second()).unwrap_or(self.now)),
            reason: diagnostic.map(|diagnostic| diagnostic.reason.to_string()),
            message: diagnostic
                .map(|diagnostic| truncate(&diagnostic.to_string(), MAX_MESSAGE_LENGTH).to_owned())
                .filter(|message| !message.is_empty()),
            severity: severity.map(str::to_owned),
            observed_generation: Some(self.generation),
        };
        match existing {
            Some(index) => self.list[index] = condition,
            None => self.list.push(condition),
        }
    }
}

/// Keeps only the conditions that CAPA maintains. A stale `observedGeneration` would make Flux wait indefinitely.
pub fn retain_capa_conditions(conditions: &mut Vec<Condition>) {
    let ekspool_types =
        [ConditionType::UpToDate, ConditionType::Stalled, ConditionType::Warning, ConditionType::Unapplied];
    conditions.retain(|condition| !ekspool_types.iter().any(|kind| condition.r#type == kind.as_ref()));
    conditions.iter_mut().for_each(|condition| condition.observed_generation = None);
}
