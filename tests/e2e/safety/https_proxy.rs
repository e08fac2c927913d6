//! The CLI behind an HTTP proxy.

use crate::environment::{ExpectedRollouts, TestEnvironment, assert_contains_all, cli::run_command};
use serde_json::json;
use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

/// Serves one `CONNECT` request for a loopback address.
async fn serve_tunnel(client: TcpStream, tunnel_count: Arc<AtomicUsize>) -> anyhow::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        anyhow::ensure!(client.read_line(&mut head).await? > 0, "incomplete request: {head:?}");
    }
    let ["CONNECT", target, ..] = head.split(' ').collect::<Vec<_>>()[..] else {
        anyhow::bail!("not a CONNECT request: {head:?}");
    };
    let target: SocketAddr = target.parse()?;
    anyhow::ensure!(target.ip().is_loopback(), "target {target} is not a loopback address");
    let mut server = TcpStream::connect(target).await?;
    tunnel_count.fetch_add(1, Ordering::Relaxed);
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

#[tokio::test]
async fn cli_reaches_the_api_server_through_https_proxy() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("proxied", json!({})).await;
    env.wait_until_up_to_date("proxied").await;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let proxy_url = format!("http://{}", listener.local_addr().unwrap());
    let tunnel_count = Arc::new(AtomicUsize::new(0));
    let shared_count = tunnel_count.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve_tunnel(client, shared_count.clone()));
        }
    });

    let output = run_command(env.build_cli_command(&["status"]).env("HTTPS_PROXY", proxy_url), "").await;
    assert_contains_all(&output.assert_exit_code(0).stdout, &["proxied"]);
    assert_ne!(tunnel_count.load(Ordering::Relaxed), 0, "the CLI did not use the proxy");
    env.assert_invariants(ExpectedRollouts(0)).await;
}
