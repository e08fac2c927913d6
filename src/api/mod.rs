//! Kubernetes types: the pool, EKSConfig, and narrow read-only views of Cluster API's and CAPA's kinds.

pub mod binding;
pub mod capa_webhooks;
pub mod crd;
pub mod diagnostic;
pub mod eksconfig_spec;
pub mod event;
pub mod extension_fields;
pub mod extension_values;
pub mod field_path;
pub mod history;
pub mod kind;
pub mod launch_template;
pub mod meta;
pub mod names;
pub mod native_fields;
pub mod object;
pub mod parents;
pub mod pool;
pub mod replacement;
pub mod retry;
pub mod sequence;
pub mod sequence_membership;
pub mod status;
mod time;
pub mod version;
pub mod view;
pub mod warm_pool;
