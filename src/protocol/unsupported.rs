//! Why a request is not served. `docs/mqadmin.md` quotes these reasons, and a test compares them.

use super::Refusal;
use super::codes::response;

fn reason(code: i32) -> Option<&'static str> {
    Some(match code {
        306 | 316 => "queue files go by themselves with expired messages and deleted topics",
        354 | 355 => "there is no RocksDB store",
        402 | 200_056 => "leases and request modes are in the log, and need no copying",
        200_052 | 200_054 | 200_055 => "a pop waits for messages itself, and a pull only looks",
        513 => "there are no static topics",
        902 | 903 => "there is no broker container; each broker is a process of its own",
        907 => "replicas are shown by keelmq status",
        908 => "there is no such offset; a slave compares its log with the master's",
        1001..=1013 => "there is no controller; a Raft group elects its own leader",
        2004 => "read-ahead follows coldDataFlowControlEnable",
        5001 => "there is one timer engine",
        200_070..=200_079 => "there are no lite topics",
        _ => return None,
    })
}

/// `server` says what was asked, since a request is often meant for the other kind.
pub fn unsupported(code: i32, server: &str) -> Refusal {
    let reason = reason(code).map(|reason| format!(": {reason}"));
    let reason = reason.unwrap_or_default();
    Refusal::new(
        response::REQUEST_CODE_NOT_SUPPORTED,
        format!("request code {code} is not supported by keelmq's {server}{reason}"),
    )
}
