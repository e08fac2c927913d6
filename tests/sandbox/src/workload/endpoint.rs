//! The cluster's public endpoint: a TCP proxy to the API server, with which a test simulates network failures.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::host::BackgroundRuntime;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connectivity {
    Reachable,
    /// Each connection is closed at once.
    Disconnected,
    /// Each connection stays open and gets no response, so the client times out.
    Unresponsive,
}

pub struct Endpoint {
    pub address: SocketAddr,
    connectivity: watch::Sender<Connectivity>,
    /// Its own thread, so that a busy kubelet adds no latency.
    _background: BackgroundRuntime,
}

impl Endpoint {
    pub fn start(api_server: SocketAddr) -> Result<Self> {
        let background = BackgroundRuntime::start("workload-endpoint")?;
        let listener = background.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        let connectivity = watch::Sender::new(Connectivity::Reachable);
        let receiver = connectivity.subscribe();
        background.spawn(async move {
            loop {
                if let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(serve_connection(client, api_server, receiver.clone()));
                }
            }
        });
        Ok(Self { address, connectivity, _background: background })
    }

    pub fn set_connectivity(&self, connectivity: Connectivity) {
        self.connectivity.send_replace(connectivity);
    }
}

/// Closes the connection when the connectivity changes.
async fn serve_connection(client: TcpStream, api_server: SocketAddr, mut connectivity: watch::Receiver<Connectivity>) {
    let initial = *connectivity.borrow_and_update();
    tokio::select! {
        // A change has priority, so that no byte is forwarded after it.
        biased;
        _ = connectivity.wait_for(|current| *current != initial) => {}
        _ = forward_connection(client, api_server, initial) => {}
    }
}

async fn forward_connection(
    mut client: TcpStream,
    api_server: SocketAddr,
    connectivity: Connectivity,
) -> io::Result<()> {
    match connectivity {
        Connectivity::Reachable => {
            let mut upstream = TcpStream::connect(api_server).await?;
            client.set_nodelay(true)?;
            upstream.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut upstream).await.map(drop)
        }
        Connectivity::Disconnected => Ok(()),
        Connectivity::Unresponsive => tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop),
    }
}
