use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ephemeral range, so that no outgoing connection takes a port before its server binds it.
const PORT_RANGE: Range<u16> = 20_000..32_000;

/// A loopback TCP port that stays reserved for a child process, including across its restarts.
pub struct ReservedPort {
    pub address: SocketAddr,
    /// The UDP port with the same number acts as a cross-process lock, released when this process exits.
    _reservation: UdpSocket,
}

impl ReservedPort {
    pub fn reserve() -> Result<Self> {
        let try_reserve = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(PORT_RANGE)));
            let reservation = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok()?;
            Some(Self { address, _reservation: reservation })
        };
        (0..1000).find_map(try_reserve).with_context(|| format!("no free loopback port in {PORT_RANGE:?}"))
    }
}
