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
    _claim: UdpSocket,
}

impl Ports {
    pub fn claim() -> Self {
        let start = fastrand::u16(..BLOCKS);
        let try_block = |step| {
            let first = FIRST + (start + step) % BLOCKS * BLOCK;
            let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()?;
            let free = (first..first + BLOCK).all(is_free);
            free.then_some(Self { first, _claim })
        };
        (0..BLOCKS).find_map(try_block).expect("no free ports")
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
