//! `ekspool crds`.

use crate::{
    api::{crd, kind::Kind},
    cli::{connection::ConnectionArgs, output},
    k8s::crd_install::install_crd,
};
use anyhow::Context;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create or upgrade the CRDs. Where CAPA's are installed, add ekspool's fields to them
    Install(ConnectionArgs),
    /// Print the CRDs for a cluster without CAPA
    Print,
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Install(connection) => install_crds(&connection).await?,
        Command::Print => print_crds()?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn install_crds(connection: &ConnectionArgs) -> anyhow::Result<()> {
    let client = connection.connect().await?;
    let template_crd = client.read_crd(Kind::PoolTemplate).await;
    let template_crd = template_crd.with_context(|| format!("cannot read CRD {}", Kind::PoolTemplate.crd_name()))?;
    for kind in crd::ALL_KINDS.into_iter().chain(template_crd.map(|_| Kind::PoolTemplate)) {
        let name = kind.crd_name();
        let result = install_crd(client.0.clone(), kind).await.with_context(|| format!("cannot install CRD {name}"))?;
        output::print(&format!("{name} {}\n", result.change))?;
        if result.has_retired_rule {
            output::print(&format!(
                "{name} keeps a validation rule of the previous release while that release is running. \
                 The operator removes it afterwards.\n"
            ))?;
        }
    }
    Ok(())
}

fn print_crds() -> anyhow::Result<()> {
    for kind in crd::ALL_KINDS {
        output::print(&format!("---\n{}", serde_yaml::to_string(&crd::build_crd(kind))?))?;
    }
    Ok(())
}
