//! What the clients of a broker or a name server may hold between them.

use std::time::Duration;

use super::kinds::{MILLIS, Number, SECONDS};
use super::reader::Reader;
use super::table::settings;

/// Half of the least must hold the largest frame, with room to spare.
const BUFFER_BYTES: Number<usize> = Number(64 << 20, 1 << 40);

settings! {
    pub struct LimitsConfig {
        /// For all of a server's client ports together.
        max_connections: usize = "maxConnections", Number(1, 10_000_000), 32_768;
        /// Ends a connection that is owed nothing and has been silent, or has not read, for this long.
        idle_timeout: Duration = "serverChannelMaxIdleTimeSeconds", SECONDS, Duration::from_secs(120);
        /// For one frame to arrive, from its first byte.
        read_timeout: Duration = "requestReadTimeoutMillis", MILLIS, Duration::from_secs(30);
        max_request_bytes: usize = "maxBufferedRequestBytes", BUFFER_BYTES, 256 << 20;
        max_response_bytes: usize = "maxBufferedResponseBytes", BUFFER_BYTES, 256 << 20;
    }
}

impl LimitsConfig {
    pub(super) fn read_checked(file: &mut Reader) -> Self {
        Self::read(file)
    }
}

impl Default for LimitsConfig {
    fn default() -> Self {
        Self::read(&mut Reader::empty())
    }
}
