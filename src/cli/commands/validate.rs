//! `ekspool validate`.

use crate::{
    cli::{
        manifest::{FileArgs, LocatedDiagnostic, check},
        output::{self, Format},
    },
    util::text::format_count,
};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(mut_arg("paths", |arg| arg.required(true)))]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,
    /// Print the errors and warnings to standard output in a machine-readable format
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (documents, read_errors) = args.files.read_with_errors();
    let mut diagnostics: Vec<_> = read_errors.into_iter().map(LocatedDiagnostic::from).collect();
    let mut checked_count = 0;
    for document in &documents {
        if let Some(kind) = check::find_ekspool_kind(document) {
            checked_count += 1;
            diagnostics.extend(check::check_document(kind, document));
        } else if check::is_machine_pool_of_pool(document) {
            checked_count += 1;
        }
    }
    diagnostics.extend(check::check_relations(&documents));
    diagnostics.extend(check::check_pool_selection(&documents));
    let is_valid = !diagnostics.iter().any(|located| located.diagnostic.is_error());
    if let Some(format) = args.output {
        output::print_serialized(format, &diagnostics)?;
    } else {
        diagnostics.iter().for_each(output::print_to_stderr);
        if is_valid {
            output::print(&format!(
                "{}, {}, {} of other kinds skipped\n",
                format_count(checked_count, "valid object"),
                format_count(diagnostics.len(), "warning"),
                documents.len() - checked_count
            ))?;
        }
    }
    Ok(if is_valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
