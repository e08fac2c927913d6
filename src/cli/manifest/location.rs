//! Attaches a file and a line to a diagnostic.

use super::{Document, ReadError};
use crate::api::{
    diagnostic::{Diagnostic, Reason},
    field_path::FieldPath,
};
use serde::{Serialize, Serializer, ser::SerializeStruct};
use std::{fmt, sync::Arc};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Arc<str>,
    pub line: Option<usize>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

#[derive(Clone, Debug)]
pub struct LocatedDiagnostic {
    pub location: Location,
    pub diagnostic: Diagnostic,
}

impl LocatedDiagnostic {
    pub fn new(document: &Document, diagnostic: Diagnostic) -> Self {
        let field = diagnostic.field.as_ref().map_or("", FieldPath::as_str);
        Self { location: document.locate_field(field), diagnostic }
    }

    /// A plain diagnostic whose message ends with the location.
    pub fn to_diagnostic(&self) -> Diagnostic {
        let message = format!("{} ({})", self.diagnostic.message, self.location);
        Diagnostic { message, ..self.diagnostic.clone() }
    }

    fn severity_label(&self) -> &'static str {
        if self.diagnostic.is_error() { "error" } else { "warning" }
    }
}

impl From<ReadError> for LocatedDiagnostic {
    fn from(error: ReadError) -> Self {
        Self { location: error.location, diagnostic: Reason::InvalidSpec.with_message(error.message) }
    }
}

/// The compiler-style line that `ekspool validate` prints.
impl fmt::Display for LocatedDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.location, self.severity_label(), self.diagnostic)
    }
}

/// An entry of `ekspool validate -o json`.
impl Serialize for LocatedDiagnostic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entry = serializer.serialize_struct("LocatedDiagnostic", 5)?;
        entry.serialize_field("file", &*self.location.file)?;
        entry.serialize_field("line", &self.location.line)?;
        entry.serialize_field("severity", self.severity_label())?;
        entry.serialize_field("field", &self.diagnostic.field)?;
        entry.serialize_field("message", &self.diagnostic.message)?;
        entry.end()
    }
}
