//! Locates files in the checkout: the shipped configuration, the operator binary and the installed tools.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

/// Returns the root directory of the checkout.
pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in tests/sandbox")
}

/// Returns both shipped IAM policies, merged into one document.
pub fn load_shipped_policy() -> Value {
    let policies =
        [include_str!("../../../config/iam/policy.json"), include_str!("../../../config/iam/create-roles-policy.json")];
    let statements = policies.into_iter().flat_map(|text| {
        let policy: Value = serde_json::from_str(text).expect("a shipped policy is JSON");
        policy["Statement"].as_array().expect("a shipped policy has statements").clone()
    });
    json!({"Version": "2012-10-17", "Statement": statements.collect::<Vec<_>>()})
}

/// Returns the path of the `ekspool` binary for a program that cargo built as an example, one directory below it.
pub fn find_operator_binary() -> Result<PathBuf> {
    let executable = env::current_exe()?;
    let path = executable.parent().context("the executable has no directory")?.with_file_name("ekspool");
    ensure!(path.is_file(), "{} does not exist: run `cargo build --workspace`", path.display());
    Ok(path)
}

/// Searches for the program `name` in `KUBEBUILDER_ASSETS`, then in the `make tools` directory, then in `PATH`.
pub fn find_tool(name: &str) -> Result<PathBuf> {
    let read_path_variable = |variable| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let tools_directory = read_path_variable("TOOLS_DIR").unwrap_or_else(|| get_repository_root().join(".tools"));
    let search_path = env::var_os("PATH").unwrap_or_default();
    let program = (read_path_variable("KUBEBUILDER_ASSETS").into_iter())
        .chain([tools_directory.join("bin")])
        .chain(env::split_paths(&search_path))
        .map(|directory| directory.join(name))
        .find(|candidate| candidate.is_file())
        .with_context(|| format!("{name} is not installed: run `make tools`"))?;
    Ok(std::path::absolute(program)?)
}
