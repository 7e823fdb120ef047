//! Sends as the remoting protocol words them, and their acknowledgements.

use std::sync::Arc;

use super::{Receipt, SendHeader, Stored};
use crate::broker::{Broker, answer, illegal};
use crate::protocol::codes::request;
use crate::protocol::message::batch::{self, Item};
use crate::protocol::message::{properties, record};
use crate::protocol::{Command, Refusal};
use crate::remoting::{Connection, Reply};
use crate::state::Write;
use crate::store::log::Position;

impl Broker {
    pub(in crate::broker) async fn send(self: &Arc<Self>, request: &Command, reply: Reply) {
        let prepared = match self.check_log_keeps_up() {
            Ok(()) => self.prepare(request, reply.connection()).await,
            Err(refusal) => Err(refusal),
        };
        let broker = self.clone();
        let respond = move |stored: Result<Stored, Refusal>| {
            answer(reply, stored.map(|stored| broker.acknowledgement(&stored)));
        };
        self.submit(prepared, respond).await;
    }

    pub(in crate::broker) async fn prepare(
        &self,
        request: &Command,
        connection: &Arc<Connection>,
    ) -> Result<(Write, Receipt), Refusal> {
        self.check_takes_messages()?;
        let header = SendHeader::decode(request)?;
        self.check_body_size(request.body.len())?;
        let items = match header.batch {
            true => batch::parse(&request.body).map_err(illegal)?,
            false => vec![Item {
                flag: header.flag,
                body: &request.body,
                properties: header.properties,
            }],
        };
        // Whoever sends a reply is not the requester that it names.
        let sender = request::is_send(request.code).then_some(connection);
        self.lay_out(&header, items, connection.peer_addr(), sender)
            .await
    }

    /// Clients take each of its codes for a result, and read the offsets from it.
    pub(in crate::broker) fn acknowledgement(&self, stored: &Stored) -> Command {
        let ids = self.offset_ids(stored.position, &stored.record_sizes);
        let mut response = self.sent(&ids, stored.queue_id, stored.queue_offset);
        response.code = stored.code;
        if let Some(handle) = &stored.recall_handle {
            response = response.with("recallHandle", handle);
        }
        match &stored.unique_key {
            Some(key) => response.with("transactionId", key),
            None => response,
        }
    }

    pub(super) fn offset_ids(&self, mut position: Position, record_sizes: &[usize]) -> String {
        let mut ids = String::with_capacity(57 * record_sizes.len());
        for &size in record_sizes {
            if !ids.is_empty() {
                ids.push(',');
            }
            record::push_offset_id(&mut ids, self.store_host, position.0);
            position = position + size as u64;
        }
        ids
    }

    pub(in crate::broker) fn sent(&self, ids: &str, queue_id: u32, queue_offset: u64) -> Command {
        Command::success()
            .with("msgId", ids)
            .with("queueId", queue_id)
            .with("queueOffset", queue_offset)
            .with(properties::MSG_REGION, &self.config.region_id)
            .with(properties::TRACE_ON, self.config.trace_on)
    }
}
