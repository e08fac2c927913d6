//! Finds and loads the files named by `-f`.

use super::{
    Document, MAX_FILE_BYTES, ReadError,
    parse::{NonObjectPolicy, parse_file},
};
use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};
use walkdir::{DirEntry, WalkDir};

const STDIN_PATH: &str = "-";
const MANIFEST_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Reads files, directories and `-`. An unreadable file is reported, and the other files are still read.
pub fn read_paths(paths: &[PathBuf]) -> (Vec<Document>, Vec<ReadError>) {
    let (mut documents, mut errors) = (Vec::new(), Vec::new());
    // Reading a file twice would report each of its objects as a duplicate.
    let mut visited = HashSet::new();
    let named_paths: HashSet<_> = paths.iter().collect();
    for entry in paths.iter().flat_map(|path| list_files(path)) {
        let file = match entry {
            Ok(file) => file,
            Err(error) => {
                errors.push(error);
                continue;
            }
        };
        if !visited.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
            continue;
        }
        let policy = if named_paths.contains(&file) { NonObjectPolicy::Reject } else { NonObjectPolicy::Skip };
        match read_file(&file, policy) {
            Ok(parsed) => documents.extend(parsed),
            Err(error) => errors.push(error),
        }
    }
    (documents, errors)
}

fn list_files(path: &Path) -> Vec<Result<PathBuf, ReadError>> {
    if path == Path::new(STDIN_PATH) || !path.is_dir() {
        return vec![Ok(path.to_owned())];
    }
    let build_error = |path: &Path, message: String| ReadError::new(&path.to_string_lossy(), None, message);
    // Hidden directories such as `.github` contain YAML that is not a manifest.
    let is_visible = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_visible) {
        match entry {
            Ok(entry) if is_manifest_file(entry.path()) => files.push(Ok(entry.into_path())),
            Ok(_) => {}
            Err(error) => {
                let message = error.io_error().map_or_else(|| error.to_string(), format_io_error);
                files.push(Err(build_error(error.path().unwrap_or(path), message)));
            }
        }
    }
    if files.is_empty() {
        files.push(Err(build_error(path, "the directory contains no .yaml, .yml or .json file".to_owned())));
    }
    files
}

/// Excludes a named pipe, which would block indefinitely. Includes a broken symbolic link, so that it is reported.
fn is_manifest_file(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    let has_manifest_extension = MANIFEST_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    has_manifest_extension && (path.is_file() || !path.exists())
}

fn read_file(path: &Path, policy: NonObjectPolicy) -> Result<Vec<Document>, ReadError> {
    let (name, bytes) = if path == Path::new(STDIN_PATH) {
        ("<stdin>".into(), read_limited(io::stdin().lock()))
    } else {
        (path.to_string_lossy(), File::open(path).and_then(read_limited))
    };
    let bytes = bytes.map_err(|error| ReadError::new(&name, None, format_io_error(&error)))?;
    parse_file(&name, &bytes, policy)
}

/// Reads at most one byte more than the limit, which is enough for `parse_file` to reject the input.
fn read_limited(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn format_io_error(error: &io::Error) -> String {
    format!("cannot be read: {error}")
}
