//! The names that clients are given and hand back. Each says which group it belongs to, since a
//! client may bring it to any.

use super::api::Code;
use super::fault::Fault;
use crate::broker::pop::Receipt;
use crate::protocol::clip;

/// Each node has a broker name of its own in routes. Clients retry under another name, and
/// Node.js keeps one receive loop for each.
pub fn node_name(group: &str, addr: &str) -> String {
    format!("{group}@{addr}")
}

pub fn group_of_node(name: &str) -> &str {
    name.rsplit_once('@').map_or(name, |(group, _)| group)
}

pub fn receipt_handle(group: &str, receipt: Receipt) -> String {
    let Receipt {
        queue_id,
        offset,
        stamp,
    } = receipt;
    format!("{queue_id} {offset} {stamp} {group}")
}

pub fn parse_receipt(handle: &str) -> Result<(&str, Receipt), Fault> {
    let mut words = handle.splitn(4, ' ');
    let mut parse = || {
        let receipt = Receipt {
            queue_id: words.next()?.parse().ok()?,
            offset: words.next()?.parse().ok()?,
            stamp: words.next()?.parse().ok()?,
        };
        Some((words.next()?, receipt))
    };
    let cause = || format!("{:?} is no receipt handle", clip(handle));
    parse().ok_or_else(|| Fault(Code::InvalidReceiptHandle, cause()))
}

/// `position` is that of the half message.
pub fn transaction_id(group: &str, position: u64) -> String {
    format!("{position}@{group}")
}

pub fn parse_transaction(id: &str) -> Result<(&str, u64), Fault> {
    let parts = id.split_once('@');
    let parts = parts.and_then(|(position, group)| Some((group, position.parse().ok()?)));
    let cause = || format!("{:?} is no transaction id", clip(id));
    parts.ok_or_else(|| Fault(Code::InvalidTransactionId, cause()))
}
