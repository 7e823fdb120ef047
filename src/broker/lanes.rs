//! Room for the requests that are answered from tasks of their own. Each kind has its own, as sends
//! and pulls do, so that a flood of one kind leaves the others alone.

use tokio::sync::OwnedSemaphorePermit;

use super::Broker;
use crate::config::BrokerConfig;
use crate::protocol::Refusal;
use crate::protocol::codes::{request, response};
use crate::replication::Gate;

const LANE_BYTES: usize = 32 << 20;
/// A task, and the share of a read buffer that its request keeps alive.
const REQUEST_OVERHEAD_BYTES: usize = 16 << 10;

pub type Room = OwnedSemaphorePermit;

#[derive(Clone, Copy)]
pub enum Lane {
    Heartbeats,
    /// What producers and consumers ask besides.
    Clients,
    Admin,
}

impl Lane {
    pub fn of(code: i32) -> Self {
        match code {
            request::QUERY_CONSUMER_OFFSET
            | request::GET_MIN_OFFSET
            | request::GET_MAX_OFFSET
            | request::SEARCH_OFFSET_BY_TIMESTAMP
            | request::GET_CONSUMER_LIST_BY_GROUP
            | request::CHECK_CLIENT_CONFIG
            | request::CONSUMER_SEND_MSG_BACK
            | request::SEND_REPLY_MESSAGE
            | request::SEND_REPLY_MESSAGE_V2
            | request::ACK_MESSAGE
            | request::BATCH_ACK_MESSAGE
            | request::CHANGE_MESSAGE_INVISIBLETIME
            | request::QUERY_ASSIGNMENT
            | request::RECALL_MESSAGE => Self::Clients,
            _ => Self::Admin,
        }
    }
}

pub struct Lanes([Gate; 3]);

impl Lanes {
    pub fn new(config: &BrokerConfig) -> Self {
        let waits = [
            config.heartbeat_queue_time,
            config.pull_queue_time,
            config.admin_queue_time,
        ];
        Self(waits.map(|wait| Gate::new(LANE_BYTES, config.shed_after(wait))))
    }

    pub async fn enter(&self, lane: Lane, bytes: usize) -> Result<Room, Refusal> {
        let permit = self.0[lane as usize].enter(bytes + REQUEST_OVERHEAD_BYTES);
        permit.await.ok_or_else(|| {
            busy(match lane {
                Lane::Heartbeats => {
                    "too many heartbeats are waiting (waitTimeMillsInHeartbeatQueue)"
                }
                Lane::Clients => "too many client requests are waiting (waitTimeMillsInPullQueue)",
                Lane::Admin => {
                    "too many admin requests are waiting (waitTimeMillsInAdminBrokerQueue)"
                }
            })
        })
    }
}

impl Broker {
    pub async fn room_in(&self, lane: Lane) -> Result<Room, Refusal> {
        self.lanes.enter(lane, 0).await
    }
}

pub fn busy(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        response::SYSTEM_BUSY,
        format!("the broker is overloaded: {cause}"),
    )
}
