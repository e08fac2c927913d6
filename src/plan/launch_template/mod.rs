//! The launch template that a node group runs: a user-provided one, which is only read, or a managed one.

mod certificate_authority;
pub(super) mod image;
pub(super) mod managed;
pub(super) mod ownership;
pub(super) mod preflight;
pub(super) mod render;
pub(super) mod selection;
mod unapplied;
pub(super) mod versions;
pub(super) mod windows;

pub use render::compute_spec_inputs;
