//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::access::Access;
use crate::find_tool;
use crate::host::{Process, ReservedPort, build_isolated_command};

pub struct Servers {
    components: Vec<Process>,
    api_server: Process,
    _etcd: Process,
    api_server_command: Command,
    directory: PathBuf,
    _ports: [ReservedPort; 3],
}

impl Servers {
    /// Starts etcd and the API server, and returns them with an administrator's access.
    pub async fn start(directory: &Path, api_server_args: &[String]) -> Result<(Self, Access)> {
        let [api, client, peer] = [ReservedPort::reserve()?, ReservedPort::reserve()?, ReservedPort::reserve()?];
        let admin = write_credentials(directory, &api)?;

        let mut etcd = spawn(&build_etcd_command(directory, &client, &peer)?, directory)?;
        let http = admin.create_http_client()?;
        etcd.wait_until_ready(|| http.get(format!("http://{}/health", client.address))).await.context("etcd")?;

        let mut api_server_command = build_api_server_command(directory, &api, &client)?;
        api_server_command.args(api_server_args);
        let servers = Self {
            components: Vec::new(),
            api_server: start_api_server(&api_server_command, directory, &admin).await?,
            _etcd: etcd,
            api_server_command,
            directory: directory.to_owned(),
            _ports: [api, client, peer],
        };
        Ok((servers, admin))
    }

    pub async fn restart_api_server(&mut self, admin: &Access) -> Result<()> {
        // On SIGTERM it would wait a minute for the open watches.
        self.api_server.kill();
        self.api_server = start_api_server(&self.api_server_command, &self.directory, admin).await?;
        Ok(())
    }

    /// Starts `program`, which is kube-controller-manager or kube-scheduler, as a client of the API server.
    pub fn start_component(&mut self, program: &str, kubeconfig: &Path, args: &[&str]) -> Result<()> {
        let mut command = build_isolated_command(&find_tool(program)?, &self.directory);
        command.arg("--kubeconfig").arg(kubeconfig).args(args).args([
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ]);
        self.components.push(spawn(&command, &self.directory)?);
        Ok(())
    }

    /// Fails with the log of a component that has exited.
    pub fn check_components(&mut self) -> Result<()> {
        for component in &mut self.components {
            if let Some(status) = component.exit_status() {
                bail!("a control plane component exited with {status}\n{}", component.read_log_tail());
            }
        }
        Ok(())
    }
}

fn spawn(command: &Command, directory: &Path) -> Result<Process> {
    let name = Path::new(command.get_program()).file_name().context("the program path has no file name")?;
    Process::spawn(command, &directory.join(name).with_extension("log"))
}

async fn start_api_server(command: &Command, directory: &Path, admin: &Access) -> Result<Process> {
    let mut process = spawn(command, directory)?;
    let http = admin.create_http_client()?;
    let probe = || http.get(format!("{}/readyz", admin.url)).bearer_auth(&admin.token);
    process.wait_until_ready(probe).await.context("kube-apiserver")?;
    Ok(process)
}

fn write_credentials(directory: &Path, api: &ReservedPort) -> Result<Access> {
    let serving = rcgen::generate_simple_self_signed([api.address.ip().to_string()])?;
    let token_signer = rcgen::KeyPair::generate()?;
    let mut secret = [0; 16];
    getrandom::fill(&mut secret)?;
    let token = format!("{:032x}", u128::from_le_bytes(secret));
    for (name, contents) in [
        ("tls.crt", serving.cert.pem()),
        ("tls.key", serving.signing_key.serialize_pem()),
        ("service-account.key", token_signer.serialize_pem()),
        ("service-account.pub", token_signer.public_key_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ] {
        fs::write(directory.join(name), contents)?;
    }
    Ok(Access { url: format!("https://{}", api.address), certificate_pem: serving.cert.pem(), token })
}

fn build_etcd_command(directory: &Path, client: &ReservedPort, peer: &ReservedPort) -> Result<Command> {
    let (client, peer) = (client.address, peer.address);
    let mut command = build_isolated_command(&find_tool("etcd")?, directory);
    command.arg("--unsafe-no-fsync").arg("--data-dir").arg(directory.join("etcd")).args([
        format!("--listen-client-urls=http://{client}"),
        format!("--advertise-client-urls=http://{client}"),
        format!("--listen-peer-urls=http://{peer}"),
        format!("--initial-advertise-peer-urls=http://{peer}"),
        format!("--initial-cluster=default=http://{peer}"),
    ]);
    // etcd 3.4 does not start on arm64 without this variable.
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Ok(command)
}

fn build_api_server_command(directory: &Path, api: &ReservedPort, etcd: &ReservedPort) -> Result<Command> {
    let mut command = build_isolated_command(&find_tool("kube-apiserver")?, directory);
    command.arg(format!("--secure-port={}", api.address.port()));
    command.arg(format!("--etcd-servers=http://{}", etcd.address));
    command.args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        // Disabled by default, but enabled in some distributions: the shipped RBAC must satisfy it.
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        // With WatchList enabled, a watch without a resource version fails on conda-forge's etcd 3.4.
        "--feature-gates=WatchList=false",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/16",
    ]);
    for (flag, file) in [
        ("--tls-cert-file", "tls.crt"),
        ("--tls-private-key-file", "tls.key"),
        ("--service-account-signing-key-file", "service-account.key"),
        ("--service-account-key-file", "service-account.pub"),
        ("--token-auth-file", "tokens.csv"),
    ] {
        command.arg(flag).arg(directory.join(file));
    }
    Ok(command)
}
