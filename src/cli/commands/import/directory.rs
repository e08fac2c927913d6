//! `ekspool import --output-directory`.

use crate::cli::output::{self, Format, LineBuffer};
use anyhow::{Context, bail, ensure};
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

/// Writes one file for each pool and prints its path. If any file has other content, none is written without `overwrite`.
pub fn write_manifests(directory: &Path, manifests: &[Value], format: Format, overwrite: bool) -> anyhow::Result<()> {
    let files = assign_paths(directory, manifests, format)?;
    for (path, text) in &files {
        match fs::read(path) {
            Ok(existing) if overwrite || existing == text.as_bytes() => {}
            Ok(_) => bail!("{} exists and has other content: remove it, or add --overwrite", path.display()),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }
    let mut lines = LineBuffer::default();
    for (path, text) in &files {
        let result = fs::create_dir_all(path.parent().unwrap_or(directory)).and_then(|()| fs::write(path, text));
        result.with_context(|| format!("cannot write {}", path.display()))?;
        lines.push_line(path.display());
    }
    Ok(lines.print()?)
}

/// Names and namespaces have been validated, so neither contains a path separator.
fn assign_paths(directory: &Path, manifests: &[Value], format: Format) -> anyhow::Result<BTreeMap<PathBuf, String>> {
    let get_metadata = |manifest: &Value, field| manifest["metadata"][field].as_str().unwrap_or_default().to_owned();
    let namespaces: BTreeSet<_> = manifests.iter().map(|manifest| get_metadata(manifest, "namespace")).collect();
    let extension = match format {
        Format::Json => "json",
        Format::Yaml => "yaml",
    };
    let mut files = BTreeMap::new();
    for manifest in manifests {
        let subdirectory = if namespaces.len() > 1 { get_metadata(manifest, "namespace") } else { String::new() };
        let path = directory.join(subdirectory).join(format!("{}.{extension}", get_metadata(manifest, "name")));
        ensure!(
            files.insert(path.clone(), output::serialize(format, manifest)?).is_none(),
            "two pools would be written to {}",
            path.display()
        );
    }
    Ok(files)
}
