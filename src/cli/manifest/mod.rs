//! Reads the manifests named by `-f` into the objects that kubectl would send, with the line number of each field.

pub mod check;
mod files;
mod location;
mod parse;
#[cfg(test)]
mod tests;

use crate::util::{text::join_items, yaml::Outline};
use files::read_paths;
pub use location::{LocatedDiagnostic, Location};
use serde_json::Value;
use std::{fmt, path::PathBuf, sync::Arc};

const MAX_FILE_BYTES: usize = 64 * 1024 * 1024;
/// The number of values that the anchors and aliases of one file may copy.
const MAX_ALIAS_EXPANSION: usize = 1_000_000;

#[derive(Clone, Debug, clap::Args)]
pub struct FileArgs {
    /// File, directory (read recursively), or - for standard input; repeatable
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    pub paths: Vec<PathBuf>,
    /// Accepted for compatibility with kubectl. Directories are always read recursively.
    #[arg(short = 'R', long = "recursive", hide = true)]
    _recursive: bool,
}

impl FileArgs {
    /// Input without any object is an error, because that is what a failed `kustomize build` produces.
    pub fn read_with_errors(&self) -> (Vec<Document>, Vec<ReadError>) {
        let (documents, mut errors) = read_paths(&self.paths);
        if documents.is_empty() && errors.is_empty() && !self.paths.is_empty() {
            let argument = format!("-f {}", join_items(self.paths.iter().map(|path| path.display()), " "));
            errors.push(ReadError::new(&argument, None, "contains no Kubernetes object"));
        }
        (documents, errors)
    }

    /// Fails with all read errors if any file cannot be read.
    pub fn read_all(&self) -> anyhow::Result<Vec<Document>> {
        let (documents, errors) = self.read_with_errors();
        anyhow::ensure!(errors.is_empty(), join_items(&errors, "; "));
        Ok(documents)
    }
}

/// One Kubernetes object from a file.
#[derive(Clone, Debug)]
pub struct Document {
    /// The file's path, or `<stdin>`.
    pub file: Arc<str>,
    pub value: Value,
    outline: Outline,
    /// The number of lines in the file before the text that `outline` describes.
    line_offset: usize,
}

impl Document {
    /// The line of a field such as `spec.taints[1].effect` or `spec.labels[a.b/c]`, or of its nearest existing ancestor.
    pub fn find_line(&self, field: &str) -> usize {
        self.line_offset + self.outline.find_line(field)
    }

    pub fn locate_field(&self, field: &str) -> Location {
        Location { file: self.file.clone(), line: Some(self.find_line(field)) }
    }

    /// The tree of fields that the file explicitly sets to null. They are absent from `value`.
    pub fn collect_null_fields(&self) -> Value {
        self.outline.collect_nulls(&self.value)
    }

    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
    }

    /// The source text of a number or boolean, which distinguishes `1.30` from `1.3`. `None` for other types.
    pub fn find_scalar_text(&self, field: &str) -> Option<&str> {
        self.outline.find_scalar_text(field)
    }
}

/// A file that cannot be read or parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadError {
    pub location: Location,
    pub message: String,
}

impl ReadError {
    fn new(file: &str, line: Option<usize>, message: impl Into<String>) -> Self {
        Self { location: Location { file: file.into(), line }, message: message.into() }
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.message)
    }
}
