//! The benchmark that produces the figures in docs/performance.md.

mod command_line;
mod completion;
mod contention;
mod controller;
mod create;
mod drain;
mod environment;
mod fleet;
mod idle;
mod large;
mod latency;
mod pool_watcher;
mod resource_usage;
mod scaling;
mod sequence;
mod table;
mod webhook;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use evaluation::Provider;
use sandbox::find_operator_binary;

use controller::ControllerUnderTest;
use table::{Column, Table};

/// Measure the operator, and optionally CAPA on the same workload.
#[derive(Parser)]
#[command(name = "bench")]
struct Args {
    /// The sections to run [default: all, in this order]
    sections: Vec<Section>,
    /// CAPA's manager, to measure on the same workload
    #[arg(long, env = "CAPA_BIN", value_name = "FILE", requires = "capa_manifest")]
    capa_bin: Option<PathBuf>,
    /// CAPA's infrastructure-components.yaml
    #[arg(long, env = "CAPA_MANIFEST", value_name = "FILE")]
    capa_manifest: Option<PathBuf>,
    /// Skip the operator in the sections that compare both controllers
    #[arg(long, requires = "capa_bin")]
    capa_only: bool,
    /// Pool count of the section `fleet`; the section `large` runs with this count, then with ten times as many
    #[arg(long, default_value_t = 1000, value_name = "N", value_parser = clap::value_parser!(u16).range(100..=2000))]
    pools: u16,
    /// The workloads of the section `drain` [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    shapes: Vec<drain::ShapeName>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    /// The binary's size
    Size,
    /// `ekspool validate`
    Validate,
    /// Latency and memory with 10 pools
    Small,
    /// 100 new pools until all are ready
    Create,
    /// How soon the end of creations and rollouts of different durations is noticed
    Completion,
    /// Edits while other pools' calls hang, and while the account is throttled
    Contention,
    /// AWS calls and Kubernetes writes while nothing changes
    #[value(alias = "rest")]
    Idle,
    /// Latency, memory, a restart, a replaced instance and rollouts, with 1,000 pools
    Fleet,
    /// A RolloutSequence over 1,000 pools: the cost of waiting, and how soon a stage starts
    Sequence,
    /// From 1,000 to 10,000 pools, with `ekspool status` and `ekspool plan`
    Large,
    /// A workload moves to new nodes, beside `kubectl drain` and a model of EKS's own update
    Drain,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let ekspool = find_operator_binary()?;
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, so the figures are not representative");
    }
    let operator = ControllerUnderTest { ekspool: &ekspool, capa: None };
    let capa = args.capa_bin.as_deref().zip(args.capa_manifest.as_deref());
    let capa = capa.map(|(binary, manifest)| ControllerUnderTest {
        capa: Some(Provider { name: "capa", binary, manifest }),
        ..operator
    });
    let mut subjects = if args.capa_only { Vec::new() } else { vec![operator] };
    subjects.extend(capa);
    let pool_count = usize::from(args.pools);

    let sections = if args.sections.is_empty() { Section::value_variants() } else { &args.sections };
    for section in sections {
        let table = match section {
            Section::Size => measure_binary_size(&subjects)?,
            Section::Validate => command_line::measure_validate(&ekspool, pool_count).await?,
            Section::Small => {
                compare_controllers("10 pools", &subjects, async |subject| fleet::measure_small(subject).await).await?
            }
            Section::Create => {
                compare_controllers(create::TITLE, &subjects, async |subject| create::measure(subject).await).await?
            }
            Section::Completion => Table::from_column(completion::TITLE, completion::measure(operator).await?),
            Section::Contention => Table::from_column(contention::TITLE, contention::measure(operator).await?),
            Section::Idle => {
                compare_controllers(idle::TITLE, &subjects, async |subject| idle::measure(subject).await).await?
            }
            Section::Fleet => {
                compare_controllers(&fleet::format_title(pool_count), &subjects, async |subject| {
                    fleet::measure(subject, pool_count).await
                })
                .await?
            }
            Section::Sequence => {
                Table::from_column(&sequence::format_title(pool_count), sequence::measure(operator, pool_count).await?)
            }
            Section::Large => large::measure(operator, pool_count).await?,
            Section::Drain => {
                let shapes = if args.shapes.is_empty() { drain::ShapeName::value_variants() } else { &args.shapes };
                drain::measure(operator, shapes).await?
            }
        };
        println!("{table}");
    }
    Ok(())
}

/// Measures the controllers sequentially, so that they do not compete for CPU time.
async fn compare_controllers(
    title: &str,
    subjects: &[ControllerUnderTest<'_>],
    measure: impl AsyncFn(ControllerUnderTest) -> Result<Column>,
) -> Result<Table> {
    let mut table = Table::new(title);
    for subject in subjects {
        table.columns.push(measure(*subject).await?);
    }
    Ok(table)
}

fn measure_binary_size(subjects: &[ControllerUnderTest]) -> Result<Table> {
    let mut table = Table::new("Binary size");
    for subject in subjects {
        let mut column = Column::new(subject.name());
        column.add_cell("Size", "50 MB", format!("{:.1} MB", fs::metadata(subject.binary())?.len() as f64 / 1e6));
        table.columns.push(column);
    }
    Ok(table)
}
