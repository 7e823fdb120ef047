//! Pulls while unsent responses crowd their budget: small ones go on, and large ones take turns.

use super::Broker;
use super::fetching::Unfetched;
use crate::remoting::Connection;
use crate::state::{Fetch, Fetched};

const SMALL_PULL_BYTES: usize = 32 << 10;

impl Broker {
    /// `None` if the connection has no room for the response any more. The caller must send what
    /// it gets without waiting.
    pub(super) async fn fetch_in_turn(
        &self,
        group: &str,
        fetch: Fetch<'_>,
        connection: &Connection,
    ) -> Result<Option<Fetched>, Unfetched> {
        let mut first_try = fetch.clone();
        if connection.is_crowded() {
            first_try.max_bytes = fetch.max_bytes.min(SMALL_PULL_BYTES);
        }
        // One message may be over any size asked for, and a crowd may have formed meanwhile.
        let fetched = self.fetch_for(group, first_try).await?;
        if fetched.records.len() <= SMALL_PULL_BYTES || !connection.is_crowded() {
            return Ok(Some(fetched));
        }
        drop(fetched);
        // Boxed, or every held pull would have room for it.
        Box::pin(async {
            match connection.turn().await {
                Some(_turn) => self.fetch_for(group, fetch).await.map(Some),
                None => Ok(None),
            }
        })
        .await
    }
}
