//! Digests, JSON, YAML and text helpers.

pub mod json;
pub mod object_name;
pub mod text;
pub mod yaml;
