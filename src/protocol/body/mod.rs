//! The JSON bodies of requests and responses. Unknown keys are ignored.

mod connection;
mod group;
mod heartbeat;
mod registration;
mod route;
mod topic;

pub use connection::{ClientConnection, ConsumerConnection};
pub use group::{ConsumerIdList, SubscriptionGroupConfig};
pub use heartbeat::{
    ConsumeFromWhere, ConsumeType, ConsumerData, HeartbeatData, MessageModel, ProducerData,
    SubscriptionData,
};
pub use registration::RegisterBrokerBody;
pub use route::{
    BrokerData, ClusterInfo, GRPC_SCHEME, KvTable, LEADER_ID, MemberGroup, QueueData,
    STANDBY_INFIX, TopicList, TopicRouteData,
};
pub use topic::{DataVersion, MessageQueue, TopicConfig, TopicConfigTable};
