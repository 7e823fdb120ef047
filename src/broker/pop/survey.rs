//! What a pop could take, as far as this node knows, and running its filter.

use std::ops::Range;

use super::delivery::MAX_BATCH_BYTES;
use super::{Poll, Pop};
use crate::broker::Broker;
use crate::broker::catalog::{FoundQueue, QueueName, find_topic};
use crate::broker::committer::check_room_for_offset;
use crate::broker::pull::readable_queue;
use crate::protocol::Refusal;
use crate::protocol::codes::response;
use crate::protocol::message::{properties, record};
use crate::state::leases::{Fresh, Order, Want, Window};
use crate::state::{Fetch, Filter, Image};
use crate::store::log::Reach;
use crate::store::queue::QueueKey;

// These bound one proposal, and the reading before it. A pop makes as many as it has time for.
const MAX_QUEUES_PER_LOAN: usize = 1024;
const MAX_QUEUES_FILTERED: usize = 8;

pub struct Survey {
    pub topic_id: u64,
    queues: Vec<Prospect>,
    pub available: usize,
    /// It shows the batch of an earlier try, which no other pop can take.
    pub repeats: bool,
    /// When a lease that still runs lets go of a message.
    pub reopens_millis: Option<i64>,
}

struct Prospect {
    queue: FoundQueue,
    /// The first message that nobody has had. `None` if the group has never been here.
    next: Option<u64>,
    takes_fresh: bool,
}

impl Survey {
    /// A group's start in a queue must be stored at once, or it would move with the queue's end.
    pub fn has_new_queues(&self) -> bool {
        self.queues.iter().any(|it| it.next.is_none())
    }
}

pub fn key(topic_id: u64, queue_id: u32) -> QueueKey {
    QueueKey { topic_id, queue_id }
}

/// The topic's id, and the queues that the pop reads: one at least.
pub fn queue_ids(image: &Image, pop: &Pop) -> Result<(u64, Range<u32>), Refusal> {
    let name = QueueName {
        topic: pop.source.topic.clone(),
        id: pop.queue_id.unwrap_or(0),
    };
    readable_queue(image, &pop.source.group, &name)?;
    let topic = find_topic(&image.state, &name.topic)?;
    let end = pop.queue_id.map_or(topic.settings.read_queues, |id| id + 1);
    Ok((topic.id, name.id..end))
}

impl Broker {
    /// Looks at the queues from a random one on, until it has seen `enough` messages.
    pub(super) fn survey(&self, poll: &Poll, enough: usize) -> Result<Survey, Refusal> {
        let (pop, now_millis) = (poll.pop, self.earliest_millis());
        let image = self.machine.view();
        let (state, (topic_id, ids)) = (&image.state, queue_ids(&image, pop)?);
        let topic = find_topic(state, &pop.source.topic)?;
        let has_room = state.leases.count() < self.config.max_leases;
        // Such pops cannot share a queue's messages.
        let per_queue = match (poll.order, &*poll.filter) {
            (Order::Any, Filter::Everything) => enough,
            _ => pop.max_count,
        };
        let mut repeated = Vec::new();
        if let Order::Fifo { attempt: Some(_) } = poll.order {
            let lent = state
                .leases
                .queues_lent_under(&pop.source.group, topic_id, poll.order);
            repeated.extend(lent.filter(|id| ids.contains(id)));
        }
        let mut survey = Survey {
            repeats: !repeated.is_empty(),
            topic_id,
            queues: Vec::new(),
            available: 0,
            reopens_millis: None,
        };
        let (first, none_held) = (fastrand::u32(ids.clone()), Window::default());
        let (mut place, mut lacks_room) = ((pop.source.group.clone(), topic.key(0)), false);
        let all = (first..ids.end).chain(ids.start..first);
        let others = all.take_while(|_| repeated.is_empty());
        for queue_id in repeated.iter().copied().chain(others) {
            place.1.queue_id = queue_id;
            let (bounds, window) = (image.bounds(topic, queue_id), state.leases.window(&place));
            let next = window.map(|it| it.next);
            let next = next.or_else(|| Some(state.offsets.get(&place)?.offset));
            if next.is_none() {
                check_room_for_offset(state.offsets.len())?;
            }
            let window = window.unwrap_or(&none_held);
            let offer = window.offer(poll.order, now_millis, per_queue);
            let unread = next.map_or(0, |next| bounds.end.saturating_sub(next.max(bounds.start)));
            let takes_fresh = offer.fresh && has_room;
            lacks_room |= offer.fresh && !has_room && unread > 0;
            let count = offer.again.len() + if takes_fresh { unread as usize } else { 0 };
            if count > 0 && survey.available < enough || next.is_none() {
                survey.available += count.min(per_queue);
                let queue = FoundQueue {
                    key: place.1,
                    bounds,
                };
                survey.queues.push(Prospect {
                    queue,
                    next,
                    takes_fresh,
                });
            }
            let reopens = window
                .reopens_millis(poll.order)
                .filter(|&at| at > now_millis);
            survey.reopens_millis = survey.reopens_millis.into_iter().chain(reopens).min();
            let is_enough = survey.available >= enough && !survey.has_new_queues();
            if is_enough || survey.queues.len() == MAX_QUEUES_PER_LOAN {
                break;
            }
        }
        if lacks_room && survey.queues.is_empty() {
            let limit = self.config.max_leases;
            let remark =
                format!("the limit of {limit} unacknowledged messages is reached (maxPopLeases)");
            return Err(Refusal::new(response::SYSTEM_BUSY, remark));
        }
        Ok(survey)
    }

    pub(super) async fn wants(
        &self,
        poll: &Poll<'_>,
        survey: Survey,
    ) -> Result<Vec<Want>, Refusal> {
        let (mut wants, mut filtered, mut matched) = (Vec::new(), 0, 0);
        for Prospect {
            queue,
            next,
            takes_fresh,
        } in survey.queues
        {
            let Range { start: floor, end } = queue.bounds;
            let start = match next {
                Some(next) => next,
                None if poll.pop.from_start || self.is_young(&queue).await? => floor,
                None => end,
            };
            let unread = start.max(floor)..end;
            let is_done = filtered == MAX_QUEUES_FILTERED || matched >= poll.pop.max_count;
            let fresh = match *poll.filter {
                _ if !takes_fresh => Fresh::None,
                Filter::Everything => Fresh::All,
                _ if is_done || unread.is_empty() => Fresh::None,
                _ => {
                    let (among, offsets) = self.matching(poll, queue.key, unread).await?;
                    (filtered, matched) = (filtered + 1, matched + offsets.len());
                    Fresh::Matching { among, offsets }
                }
            };
            let queue_id = queue.key.queue_id;
            wants.push(Want {
                queue_id,
                start,
                floor,
                fresh,
            });
        }
        Ok(wants)
    }

    /// The start of `offsets` that was examined, and those in it that pass the filter.
    async fn matching(
        &self,
        poll: &Poll<'_>,
        queue: QueueKey,
        offsets: Range<u64>,
    ) -> Result<(Range<u64>, Vec<u64>), Refusal> {
        let fetch = Fetch {
            reach: Reach::Memory,
            queue,
            offsets: offsets.clone(),
            filter: &poll.filter,
            max_count: poll.pop.max_count,
            max_bytes: MAX_BATCH_BYTES,
        };
        let fetched = self.fetch_unexpired(&poll.pop.source.group, fetch).await?;
        let Some(fetched) = fetched else {
            return Ok((offsets.start..offsets.start, Vec::new()));
        };
        // Slots hold only the hash of a tag, and gRPC clients do not compare tags themselves.
        let is_wanted = |tag| Filter::named_tags(&poll.pop.expression).any(|it| it == tag);
        let records = record::split(&fetched.records).flatten();
        let records = records.filter(|(record, _)| match *poll.filter {
            Filter::Tags(_) => {
                properties::get(record.properties, properties::TAGS).is_some_and(is_wanted)
            }
            _ => true,
        });
        let matching = records.map(|(record, _)| record.queue_offset);
        Ok((offsets.start..fetched.next_offset, matching.collect()))
    }
}
