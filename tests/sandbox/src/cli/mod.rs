//! The subcommands of the `sandbox` binary.

pub mod components;
pub mod daemon;
pub mod serve;

use std::path::PathBuf;

/// The path of `name` in `.sandbox`, the state directory of the running sandbox.
fn get_state_path(name: &str) -> PathBuf {
    sandbox::get_repository_root().join(".sandbox").join(name)
}
