//! Checking a send's messages, and laying them out as the write that stores them.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use super::requests::{Kind, stored_properties, tidy_light_queues};
use super::{Receipt, SendHeader};
use crate::broker::clients::Alias;
use crate::broker::{Broker, illegal};
use crate::config::Mode;
use crate::hook::Message;
use crate::protocol::Refusal;
use crate::protocol::message::batch::Item;
use crate::protocol::message::record::{self, Record, sys_flag};
use crate::protocol::message::{names, properties};
use crate::remoting::Connection;
use crate::state::{Operation, Wait, Write, light};

/// A batch grows when each of its messages gets a record header and the shared properties.
const MAX_RECORDS_BYTES: usize = 32 << 20;

// Properties that a batch's messages share cost the sender little, and every replica much.
const MAX_LIGHT_QUEUE_ENTRIES: usize = 16_384;
const MAX_KEYS: usize = 131_072;

/// A send's messages, with the properties to store.
struct Contents<'a> {
    items: Vec<(Item<'a>, String)>,
    kind: Kind,
    dispatches: bool,
    reply_to: Option<&'a str>,
}

impl Broker {
    /// Refuses before proposing what it can: a bad record would cost every replica a write.
    /// Over `connection`, if there is one, the sender can be asked things.
    pub(super) async fn lay_out(
        &self,
        header: &SendHeader<'_>,
        items: Vec<Item<'_>>,
        born_host: SocketAddr,
        connection: Option<&Arc<Connection>>,
    ) -> Result<(Write, Receipt), Refusal> {
        let mut contents = self.contents(header, items)?;
        let dead_letters = self
            .dead_letter_topic_for(
                header.topic,
                header.reconsume_times,
                header.max_reconsume_times,
            )
            .await?;
        if dead_letters.is_some() {
            contents.kind = Kind::Plain;
            for (_, list) in &mut contents.items {
                *list = properties::edited(list, &[properties::DELAY], &[]);
            }
        }
        // Only a single message can be of a kind that waits.
        let stay = match contents.kind {
            Kind::Plain => None,
            Kind::Level(level) => Some(self.stay_at_level(level)?),
            Kind::Timer(timer) => self.stay_for_timer(timer)?,
            Kind::Transactional => Some(self.stay_for_decision(header.properties, connection)?),
        };
        let (topic, (queue_id, multi_tag)) = match &dead_letters {
            Some(topic) => (topic.as_str(), (0, false)),
            None => (
                header.topic,
                self.writable_queue(header, contents.kind).await?,
            ),
        };

        let flags = header.sys_flag & !sys_flag::TRANSACTION;
        let records = contents.items.iter().map(|(item, list)| Record {
            queue_id,
            flag: item.flag,
            queue_offset: 0,
            physical_offset: 0,
            sys_flag: flags | if multi_tag { sys_flag::MULTI_TAG } else { 0 },
            born_timestamp: header.born_timestamp,
            born_host,
            // The leader sets it.
            store_timestamp: 0,
            store_host: self.store_host,
            reconsume_times: header.reconsume_times,
            prepared_offset: 0,
            body: item.body,
            topic,
            properties: list,
        });
        let records: Vec<_> = records.collect();
        if let Some(hook) = &self.hook {
            let ask = |record| hook.before_send(&Message::of(record));
            records.iter().try_for_each(ask).map_err(illegal)?;
        }
        // After a failover the requester's next heartbeat may be 30 s away.
        if let Some((client_id, connection)) = contents.reply_to.zip(connection) {
            self.clients
                .presume(&connection.into(), Alias::Requester(client_id.into()));
        }

        let write = match stay {
            Some(stay) => self.park(&records[0], stay).await?,
            None => {
                let mut bytes = Vec::with_capacity(records.iter().map(Record::encoded_len).sum());
                records.iter().for_each(|record| record.encode(&mut bytes));
                let operation = match contents.dispatches {
                    true => Operation::Dispatch,
                    false => Operation::Append,
                };
                Write {
                    operation,
                    records: bytes.into(),
                }
            }
        };
        let receipt = Receipt {
            put: self
                .stats
                .begin_put(topic, || contents.kind.message_type(header.properties)),
            waits: !matches!(self.config.mode, Mode::Raft(_))
                && properties::get(header.properties, "WAIT")
                    .is_none_or(|it| it.eq_ignore_ascii_case("true")),
            record_sizes: records.iter().map(Record::encoded_len).collect(),
            unique_key: properties::get(header.properties, properties::UNIQ_KEY).map(str::to_owned),
            recallable: match (contents.kind, &write.operation) {
                (Kind::Timer(_), &Operation::Park(Wait::Time { due_millis })) => {
                    Some((topic.to_owned(), due_millis))
                }
                _ => None,
            },
            records: self
                .hook
                .as_ref()
                .map(|_| write.records.clone())
                .unwrap_or_default(),
        };
        Ok((write, receipt))
    }

    fn contents<'a>(
        &self,
        header: &SendHeader<'a>,
        items: Vec<Item<'a>>,
    ) -> Result<Contents<'a>, Refusal> {
        let shared = if header.batch { header.properties } else { "" };
        let mut contents = Contents {
            items: Vec::with_capacity(items.len()),
            kind: Kind::Plain,
            dispatches: false,
            reply_to: None,
        };
        let (mut keys, mut light_entries, mut records_bytes) = (0, 0, 0);
        for item in items {
            let (mut list, requests) = stored_properties(item.properties, shared, &self.config)?;
            contents.kind = requests.kind(header.reconsume_times)?;
            if header.batch && contents.kind != Kind::Plain {
                return Err(illegal(
                    "a batch cannot hold delayed or transactional messages",
                ));
            }
            // A retry has been in its light queues already.
            if requests.light_queues.is_some() && !names::is_group_topic(header.topic) {
                list = tidy_light_queues(&list)?;
                light_entries += properties::light_queues(&list).count();
                contents.dispatches = true;
            }
            keys += requests.keys.split(' ').count();
            for (count, limit, what) in [
                (keys, MAX_KEYS, "keys"),
                (
                    light_entries,
                    MAX_LIGHT_QUEUE_ENTRIES,
                    "light queue entries",
                ),
            ] {
                if count > limit {
                    return Err(illegal(format!("the send makes over {limit} {what}")));
                }
            }
            contents.reply_to = requests.reply_to;
            records_bytes +=
                record::MAX_FIXED_BYTES + header.topic.len() + item.body.len() + list.len();
            if records_bytes > MAX_RECORDS_BYTES {
                return Err(illegal(format!(
                    "the batch takes over {MAX_RECORDS_BYTES} bytes as records"
                )));
            }
            contents.items.push((item, list));
        }
        // Stored as a plain message, it would be delivered uncommitted.
        if header.sys_flag & sys_flag::TRANSACTION != 0 && contents.kind == Kind::Plain {
            return Err(illegal(
                "sysFlag marks the message as transactional, but it has no TRAN_MSG=true",
            ));
        }
        if contents.dispatches {
            self.check_room_for_light_queues(&contents)?;
        }
        Ok(contents)
    }

    fn check_room_for_light_queues(&self, contents: &Contents) -> Result<(), Refusal> {
        if !(self.config.light_queues && self.config.multi_dispatch) {
            return Err(illegal(
                "INNER_MULTI_DISPATCH needs both enableLmq and enableMultiDispatch",
            ));
        }
        let named = contents
            .items
            .iter()
            .flat_map(|(_, list)| light::keys_in(list));
        let mut new: BTreeSet<_> = named.collect();
        let queues = self.machine.view().state.light.queues.clone();
        new.retain(|key| !queues.contains_key(key));
        let limit = self.config.max_light_queues;
        if !new.is_empty() && queues.len() + new.len() > limit {
            return Err(illegal(format!(
                "the broker would pass its limit of {limit} light queues (maxLmqConsumeQueueNum)"
            )));
        }
        Ok(())
    }
}
