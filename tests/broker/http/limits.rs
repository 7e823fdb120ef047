//! Clients that are too many, too slow, or no HTTP clients at all.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use super::client::*;

#[track_caller]
fn wait_for_close(mut stream: TcpStream) {
    if let Err(error) = stream.read_to_end(&mut Vec::new()) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn idle_and_half_sent_requests_are_closed_and_never_keep_a_probe_out() {
    let (broker, _) = single("");
    let sockets = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap();
        let targets = files.filter_map(|it| it.ok()?.path().read_link().ok());
        targets
            .filter(|it| it.to_string_lossy().starts_with("socket:"))
            .count()
    };
    let before = sockets();
    let open = |number| {
        let mut stream = connect(addr(&broker)).unwrap();
        if number % 2 == 0 {
            stream.write_all(b"GET /livez HTTP/1.1\r\nHo").unwrap();
        }
        stream
    };
    let streams: Vec<_> = (0..200).map(open).collect();
    get(&broker, "/readyz").ok();
    // Those that were pushed out last may take a moment to close.
    assert!(sockets() < before + 128);
    streams.into_iter().for_each(wait_for_close);
}

#[test]
fn a_long_or_malformed_head_is_refused() {
    let (broker, _) = single("");
    let padded = |bytes| request("/livez", &format!("Padding: {}\r\n", "x".repeat(bytes)));
    ask(&broker, &padded(15 << 10)).ok();
    assert_eq!(ask(&broker, &padded(17 << 10)).status, 431);
    assert_eq!(ask(&broker, "\0\0\0\x08remoting\r\n\r\n").status, 400);
    get(&broker, "/../settings").refused(404, "no such page");
}
