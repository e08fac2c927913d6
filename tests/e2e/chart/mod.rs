//! The lifecycle of an installation. Helm installs the chart on an empty cluster, and its pods run as processes.

mod beside_capa;
mod certificates;
mod environment;
mod flux;
mod recovery;
mod release;
mod shards;
