//! Ports that stay a test's own, even while its server is down.
//!
//! They lie below the range that the kernel gives to outgoing connections. A block of them is
//! claimed by binding its first number over UDP, which excludes tests in any thread or process
//! and ends with the claimant.

use std::net::{Ipv4Addr, UdpSocket};

use tokio::net::TcpSocket;

const FIRST: u16 = 21_000;
const BLOCK: u16 = 4;
const BLOCKS: u16 = 2_000;

pub struct Ports {
    first: u16,
    _claims: Vec<UdpSocket>,
}

impl Ports {
    pub fn claim() -> Self {
        Self::claim_run(BLOCK)
    }

    /// At least `length` ports in a row, from [`Self::vip`] on.
    pub fn claim_run(length: u16) -> Self {
        let blocks = length.div_ceil(BLOCK);
        let start = fastrand::u16(..BLOCKS);
        let try_run = |step| {
            let first = FIRST + (start + step) % BLOCKS * BLOCK;
            let claim = |block| UdpSocket::bind((Ipv4Addr::LOCALHOST, first + block * BLOCK)).ok();
            let _claims = (0..blocks).map(claim).collect::<Option<_>>()?;
            let free = (first..first + blocks * BLOCK).all(is_free);
            free.then_some(Self { first, _claims })
        };
        (0..BLOCKS).find_map(try_run).expect("no free ports")
    }

    pub fn vip(&self) -> u16 {
        self.first
    }

    pub fn main(&self) -> u16 {
        self.first + 2
    }

    pub fn peer(&self) -> u16 {
        self.first + 3
    }
}

/// Does not listen: a child that another thread is spawning would keep a listener open a while.
fn is_free(port: u16) -> bool {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, port).into()).is_ok()
}
