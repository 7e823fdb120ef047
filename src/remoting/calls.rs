//! Requests that await their response, from either end of a connection.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI32, Ordering};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Connection;
use super::outbox::OversizedFrame;
use crate::protocol::Command;

#[derive(Debug, Default)]
pub(super) struct Calls {
    by_opaque: Mutex<HashMap<i32, oneshot::Sender<Command>>>,
    next_opaque: AtomicI32,
}

/// Removes a call's entry however the call ends, cancellation included.
struct ForgetCall<'a> {
    calls: &'a Calls,
    opaque: i32,
}

impl Drop for ForgetCall<'_> {
    fn drop(&mut self) {
        self.calls.by_opaque.lock().remove(&self.opaque);
    }
}

impl Connection {
    /// The response, whatever its code, or `None` if the connection ends first.
    pub async fn call(&self, mut request: Command) -> Result<Option<Command>, OversizedFrame> {
        let calls = &self.calls;
        let opaque = calls.next_opaque.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        let (sender, response) = oneshot::channel();
        calls.by_opaque.lock().insert(opaque, sender);
        let _forget = ForgetCall { calls, opaque };

        request.opaque = opaque;
        self.writable().await;
        self.enqueue(&request)?;
        tokio::select! {
            biased;
            Ok(response) = response => Ok(Some(response)),
            () = self.reading_ended() => Ok(None),
        }
    }

    pub(super) fn take_response(&self, response: Command) {
        if let Some(caller) = self.calls.by_opaque.lock().remove(&response.opaque) {
            // The caller may have given up this instant.
            let _ = caller.send(response);
        }
    }
}
