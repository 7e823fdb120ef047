//! Pulls, served from this node's committed log and held while there is nothing to send.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use super::catalog::{FoundQueue, QueueName, find_topic, group_field};
use super::fetching::Unfetched;
use super::filters::no_classes;
use super::lanes::busy;
use super::reset::Reading;
use super::{Broker, Handled, answer, forbidden};
use crate::config::BrokerConfig;
use crate::hook::Message;
use crate::protocol::codes::{pull_flag, response};
use crate::protocol::message::{names, record};
use crate::protocol::{Command, Refusal, perm};
use crate::remoting::{Connection, Reply};
use crate::state::{Fetch, Filter, GroupSettings, Image, Refused};
use crate::store::log::Reach;

/// For the filters that open pulls brought with them: 64 MiB.
const MAX_FILTER_WEIGHT: usize = 1 << 18;
pub(super) const MAX_HOLD: Duration = Duration::from_secs(120);
/// Keeps a consumer that cannot be steered away from spinning.
const HOLD_WHILE_LEAVING: Duration = Duration::from_millis(100);

pub struct Limits {
    open: Arc<Semaphore>,
    filters: Arc<Semaphore>,
    /// How far behind the log's end a consumer is sent to another replica.
    far_behind_bytes: u64,
}

impl Limits {
    pub fn new(config: &BrokerConfig) -> Self {
        let machine = rustix::system::sysinfo();
        let memory = machine.totalram * u64::from(machine.mem_unit);
        Self {
            open: Arc::new(Semaphore::new(config.max_open_pulls)),
            filters: Arc::new(Semaphore::new(MAX_FILTER_WEIGHT)),
            far_behind_bytes: memory / 100 * config.memory_percent,
        }
    }
}

struct Pull {
    group: String,
    queue: QueueName,
    offset: i64,
    max_count: usize,
    max_bytes: usize,
    /// A missing subscription is reported only if the group and topic exist.
    filter: Result<Arc<Filter>, Refusal>,
    /// A heartbeat's filter is counted with its subscription instead.
    own_filter_weight: usize,
    broadcast: bool,
    /// An offset to commit that could not be noted on arrival.
    commit: Option<u64>,
    /// How far the consumer has got, if it says.
    consumed: Option<u64>,
    hold_until: Instant,
}

impl Broker {
    pub(super) fn pull(self: &Arc<Self>, request: &Command, reply: Reply) {
        let mut pull = match self.decode_pull(request, reply.connection()) {
            Ok(pull) => pull,
            Err(refusal) => return answer(reply, Err(refusal)),
        };
        let permits = match self.open_poll(pull.own_filter_weight) {
            Ok(permits) => permits,
            Err(refusal) => return answer(reply, Err(refusal)),
        };
        // Noted here, so that it keeps its place among the connection's other commits.
        pull.commit
            .take_if(|&mut offset| self.note_offset(&pull.group, &pull.queue, offset).is_ok());
        let broker = self.clone();
        tokio::spawn(async move {
            let handled = broker.serve_pull(pull, reply.connection()).await;
            answer(reply, handled);
            drop(permits);
        });
    }

    /// Room for a pull or a pop that may be held, and for the filter that it brought.
    pub(super) fn open_poll(&self, filter_weight: usize) -> Result<impl Send + use<>, Refusal> {
        let Limits { open, filters, .. } = &self.pulls;
        let full = |remark| Refusal::new(response::SYSTEM_BUSY, remark);
        let open = open.clone().try_acquire_owned().map_err(|_| {
            full(format!(
                "the limit of {} open pulls is reached (pullThreadPoolQueueCapacity)",
                self.config.max_open_pulls
            ))
        })?;
        let filter = filters.clone().try_acquire_many_owned(filter_weight as u32);
        let crowded =
            |_| full("the filters of open pulls have reached their limit of 64 MiB".into());
        Ok((open, filter.map_err(crowded)?))
    }

    /// The group's settings, if it may consume.
    pub(super) async fn consuming_group(
        &self,
        name: &str,
        broadcast: bool,
    ) -> Result<GroupSettings, Refusal> {
        self.check_broker_readable()?;
        let group = self.group(name).await?;
        if !group.consume || (broadcast && !group.broadcast) {
            let how = if group.consume { " by broadcast" } else { "" };
            return Err(forbidden(format!(
                "the group {name:?} may not consume{how}"
            )));
        }
        Ok(group)
    }

    fn decode_pull(&self, request: &Command, connection: &Connection) -> Result<Pull, Refusal> {
        let fields = &request.fields;
        let group = group_field(fields, "consumerGroup")?;
        let queue = QueueName::from_fields(fields)?;
        let flags: i32 = fields.optional("sysFlag")?.unwrap_or(0);
        if flags & pull_flag::CLASS_FILTER != 0 {
            return Err(no_classes());
        }
        if names::is_light_queue(&queue.topic) && !self.config.light_queues {
            return Err(Refusal::new(
                response::TOPIC_NOT_EXIST,
                "this broker has no light queues (enableLmq)",
            ));
        }
        // Go's pull consumer asks for 0 by default, and RocketMQ gives it one.
        let max_count = fields.parse::<u32>("maxMsgNums")?.max(1);
        let max_bytes = fields
            .optional::<i64>("maxMsgBytes")?
            .filter(|&bytes| bytes > 0);

        let (filter, broadcast) = if flags & pull_flag::HAS_SUBSCRIPTION != 0 {
            let kind = fields.get("expressionType").unwrap_or_default();
            let expression = fields.get("subscription").unwrap_or_default();
            let broadcast = self.consumers.broadcasts(group, connection.id());
            (Ok(self.filter(kind, expression)?), broadcast)
        } else {
            let version = fields.optional("subVersion")?.unwrap_or(0);
            self.consumers
                .subscription(group, &queue.topic, connection.id(), version)
        };
        let own_filter = filter
            .as_ref()
            .ok()
            .filter(|_| flags & pull_flag::HAS_SUBSCRIPTION != 0);
        let asked_hold = fields.optional::<i64>("suspendTimeoutMillis")?.unwrap_or(0);
        let hold = match flags & pull_flag::MAY_HOLD {
            0 => Duration::ZERO,
            _ if self.config.long_polling => Duration::from_millis(asked_hold.max(0) as u64),
            _ => self.config.short_polling_time,
        };
        let consumed = fields
            .optional::<i64>("commitOffset")?
            .and_then(|offset| u64::try_from(offset).ok());
        Ok(Pull {
            group: group.to_owned(),
            queue,
            offset: fields.parse("queueOffset")?,
            max_count: max_count.min(self.config.max_pull_count) as usize,
            max_bytes: max_bytes
                .map_or(usize::MAX, |bytes| bytes as usize)
                .min(self.config.max_pull_bytes),
            own_filter_weight: own_filter.map_or(0, |filter| filter.weight() - 1),
            filter,
            broadcast,
            commit: consumed.filter(|_| flags & pull_flag::COMMIT_OFFSET != 0),
            consumed: consumed.filter(|&offset| offset > 0),
            hold_until: Instant::now() + hold.min(MAX_HOLD),
        })
    }

    /// While this node is leaving: the id under which clients' routes list one that stays.
    fn refuge(&self) -> Option<i64> {
        let staying = self
            .leaving
            .is_cancelled()
            .then(|| self.replicator.staying());
        Some(i64::from(staying.flatten()?) + 1)
    }

    /// Whether the records are older than what memory is likely to hold, and another replica
    /// should go to its disk for the rest.
    fn is_far_behind(&self, records: &[u8]) -> bool {
        if !self.config.slave_reads || self.leaving.is_cancelled() {
            return false;
        }
        let last = record::split(records).flatten().last();
        let read_to = last.map_or(u64::MAX, |(it, bytes)| {
            it.physical_offset + bytes.len() as u64
        });
        self.machine.view().end.position.0.saturating_sub(read_to) > self.pulls.far_behind_bytes
    }

    async fn serve_pull(&self, pull: Pull, connection: &Connection) -> Handled {
        let group = self.consuming_group(&pull.group, pull.broadcast).await?;
        let find = |image: &Image| readable_queue(image, &pull.group, &pull.queue);
        let mut queue = self.look_up(find).await?;
        let filter = pull.filter.as_ref().map_err(Refusal::clone)?;
        if let Some(offset) = pull.commit {
            // Past the limit on stored offsets, the consumer's own commits are told so.
            let _ = self.note_offset(&pull.group, &pull.queue, offset);
        }
        let respond = |code, next_offset: u64, bounds: &Range<u64>| {
            Command::response(code)
                .with("nextBeginOffset", next_offset)
                .with("minOffset", bounds.start)
                .with("maxOffset", bounds.end)
                .with(
                    "suggestWhichBrokerId",
                    self.refuge().unwrap_or(group.broker_id),
                )
        };
        let moved = |to: u64, bounds: &Range<u64>| Command {
            remark: Some(format!(
                "offset {} is outside the queue's {bounds:?}",
                pull.offset
            )),
            ..respond(response::PULL_OFFSET_MOVED, to, bounds)
        };
        let Ok(mut offset) = u64::try_from(pull.offset) else {
            return Ok(moved(queue.bounds.start, &queue.bounds));
        };
        // "Moved" makes the consumer commit the new offset. A node that merely lags must not
        // say it, so on a slave, or without a barrier, the answer is "nothing yet".
        if offset > queue.bounds.end
            && !self.is_slave()
            && self.replicator.read_barrier().await.is_ok()
        {
            queue = find(&self.machine.view())?;
            if offset > queue.bounds.end {
                return Ok(moved(queue.bounds.end, &queue.bounds));
            }
        }

        let mut held = false;
        loop {
            connection.writable().await;
            let arrival = self.machine.next_arrival(queue.key);
            let FoundQueue { key, bounds } = find(&self.machine.view())?;
            if key != queue.key {
                return Err(Refused::NoSuchTopic.into());
            }
            let reading = Reading {
                offset,
                consumed: pull.consumed,
                broadcast: pull.broadcast,
            };
            if let Some(target) = self.follow_reset(&pull.group, key, reading).await? {
                return Ok(Command {
                    remark: Some(format!("the group's offset has been reset to {target}")),
                    ..respond(response::PULL_OFFSET_MOVED, target, &bounds)
                });
            }
            if offset < bounds.start {
                return Ok(moved(bounds.start, &bounds));
            }
            if offset < bounds.end {
                let fetched = self.fetch_for(
                    &pull.group,
                    Fetch {
                        reach: Reach::Memory,
                        queue: key,
                        offsets: offset..bounds.end,
                        filter,
                        max_count: pull.max_count,
                        max_bytes: pull.max_bytes,
                    },
                    connection,
                );
                let fetched = match fetched.await {
                    Ok(Some(fetched)) => fetched,
                    Ok(None) if connection.is_closed() => return Err(busy("the reader is gone")),
                    Ok(None) => continue,
                    // Retention took the messages while they were being read.
                    Err(_) if find(&self.machine.view())?.bounds.start > offset => continue,
                    Err(Unfetched::Throttled(until)) if until <= pull.hold_until => {
                        tokio::select! {
                            () = sleep_until(until) => continue,
                            () = connection.reading_ended() => return Err(Unfetched::Throttled(until).into()),
                        }
                    }
                    Err(cause) => return Err(cause.into()),
                };
                offset = fetched.next_offset;
                if !fetched.records.is_empty() {
                    if let Some(hook) = &self.hook {
                        for (record, _) in record::split(&fetched.records).flatten() {
                            hook.on_consume(&pull.group, &Message::of(&record));
                        }
                    }

                    self.stats.got(
                        &pull.queue.topic,
                        &pull.group,
                        fetched.count,
                        fetched.records.len(),
                    );
                    let mut response = respond(response::SUCCESS, offset, &bounds);
                    if self.is_far_behind(&fetched.records) {
                        response = response.with("suggestWhichBrokerId", group.broker_id_when_slow);
                    }
                    return Ok(response.with_body(self.served(fetched.records)));
                }
                if !held || offset < bounds.end {
                    return Ok(respond(response::PULL_RETRY_IMMEDIATELY, offset, &bounds));
                }
            }
            #[cfg(feature = "planted-bugs")]
            if crate::planted::bug("uncommitted-read")
                && let Some(record) = self.machine.uncommitted_record(key, offset).await
            {
                return Ok(respond(response::SUCCESS, offset + 1, &bounds).with_body(record));
            }
            held = true;
            if Instant::now() < pull.hold_until {
                let leaving = async {
                    self.leaving.cancelled().await;
                    sleep(HOLD_WHILE_LEAVING).await;
                };
                tokio::select! {
                    () = arrival => continue,
                    () = sleep_until(pull.hold_until) => {}
                    () = leaving => {}
                    () = connection.reading_ended() => {}
                }
            }
            self.stats.missed();
            let code = match offset == pull.offset as u64 {
                true => response::PULL_NOT_FOUND,
                false => response::PULL_RETRY_IMMEDIATELY,
            };
            return Ok(respond(code, offset, &bounds));
        }
    }
}

pub(super) fn readable_queue(
    image: &Image,
    group: &str,
    name: &QueueName,
) -> Result<FoundQueue, Refusal> {
    if !image.state.may_read(group, &name.topic) {
        return Err(forbidden(format!(
            "the group {group:?} is forbidden to read the topic {:?}",
            name.topic
        )));
    }
    if names::is_light_queue(&name.topic) {
        return name.find(image);
    }
    let settings = &find_topic(&image.state, &name.topic)?.settings;
    if settings.perm & perm::READ == 0 {
        return Err(forbidden(format!(
            "the topic {:?} does not permit reading",
            name.topic
        )));
    }
    let (queue_id, queues) = (name.id, settings.read_queues);
    if queue_id >= queues {
        return Err(Refused::NoSuchQueue { queue_id, queues }.into());
    }
    name.find(image)
}
