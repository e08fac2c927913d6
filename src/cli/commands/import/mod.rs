//! `ekspool import`.

mod ack;
mod ack_schema;
mod directory;
mod live;
mod tags;

use crate::{
    api::{
        diagnostic::Diagnostic,
        kind::Kind,
        object::Pool,
        pool::{DeletionPolicy, PoolSpec},
    },
    cli::{
        aws_session::AwsArgs,
        manifest::FileArgs,
        object_name::parse_namespace,
        output::{self, Format},
    },
    util::{json, text::join_items},
    validation,
};
use serde_json::{Value, json};
use std::{path::PathBuf, process::ExitCode};

const EXIT_INCOMPLETE: u8 = 2;
/// The operator sets tags with this prefix to record ownership, so they never belong in a spec.
const OPERATOR_TAG_PREFIX: &str = "ekspool.dev/";

#[derive(clap::Args)]
pub struct Args {
    /// EKS cluster to import node groups from. With -f, the cluster for a clusterRef that the files do not define
    #[arg(long, value_name = "NAME", required_unless_present = "paths")]
    cluster: Option<String>,
    /// Import only this node group; repeatable
    #[arg(long, value_name = "NAME", conflicts_with = "paths")]
    nodegroup: Vec<String>,
    #[command(flatten)]
    files: FileArgs,
    /// Namespace of the generated manifests [default: none, or the namespace of the ACK object]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Format of the generated manifests
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t = Format::Yaml)]
    output: Format,
    /// Write one file for each pool to this directory, instead of printing the manifests
    #[arg(long, value_name = "DIRECTORY")]
    output_directory: Option<PathBuf>,
    /// Replace existing files that have other content
    #[arg(long, requires = "output_directory")]
    overwrite: bool,
    #[command(flatten)]
    aws: AwsArgs,
}

/// Why a node group cannot be imported. It does not stop the import of the others.
type SkipReason = String;

/// The result of converting one node group.
struct ImportedPool {
    /// Identifies the node group or ACK object in messages.
    source: String,
    name: String,
    namespace: Option<String>,
    spec: Result<PoolSpec, SkipReason>,
    /// Settings that were not converted, and steps that the user must take.
    warnings: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let pools = match &args.cluster {
        Some(cluster) if args.files.paths.is_empty() => {
            live::import_nodegroups(cluster, &args.nodegroup, &args.aws).await?
        }
        default_cluster => {
            ack::import_manifests(&args.files.read_all()?, default_cluster.as_deref(), &args.aws).await?
        }
    };
    let mut manifests = Vec::new();
    let mut exit_code = ExitCode::SUCCESS;
    for ImportedPool { source, name, namespace, spec, warnings } in pools {
        let namespace = args.namespace.as_deref().or(namespace.as_deref());
        match spec.and_then(|spec| build_manifest(&name, namespace, spec)) {
            Ok(manifest) => {
                for warning in warnings {
                    output::print_to_stderr(format_args!("{source}: {warning}"));
                }
                manifests.push(manifest);
            }
            Err(reason) => {
                output::print_to_stderr(format_args!("{source}: skipped: {reason}"));
                exit_code = EXIT_INCOMPLETE.into();
            }
        }
    }
    match &args.output_directory {
        Some(path) => directory::write_manifests(path, &manifests, args.output, args.overwrite)?,
        None => print_manifests(&manifests, args.output)?,
    }
    Ok(exit_code)
}

/// Fails for a pool that admission would reject.
fn build_manifest(name: &str, namespace: Option<&str>, spec: PoolSpec) -> Result<Value, SkipReason> {
    let spec = PoolSpec { adopt: Some(true), deletion_policy: Some(DeletionPolicy::Retain), ..spec };
    let mut spec = json::to_compact_json(&spec);
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| *value != json!({}));
    }
    let resource = Kind::Pool.resource();
    let metadata = json::to_compact_json(&json!({"name": name, "namespace": namespace}));
    let manifest =
        json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec});
    let errors = list_validation_errors(&manifest);
    if !errors.is_empty() {
        return Err(format!("admission would reject the generated pool: {}", join_items(errors, "; ")));
    }
    Ok(manifest)
}

fn list_validation_errors(manifest: &Value) -> Vec<Diagnostic> {
    let mut diagnostics = validation::check_pool(&Pool::from_json(Kind::Pool, manifest));
    diagnostics.retain(Diagnostic::is_error);
    diagnostics
}

fn print_manifests(manifests: &[Value], format: Format) -> anyhow::Result<()> {
    if format == Format::Json {
        return output::print_serialized(format, &json!({"apiVersion": "v1", "kind": "List", "items": manifests}));
    }
    for manifest in manifests {
        output::print(&format!("---\n{}", output::serialize(format, manifest)?))?;
    }
    Ok(())
}
