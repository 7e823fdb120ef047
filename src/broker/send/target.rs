//! The queue that a send goes to, and whether its topic takes that kind of message.

use super::header::SendHeader;
use super::requests::Kind;
use crate::broker::catalog::{MAX_QUEUES_PER_TOPIC, find_topic};
use crate::broker::topics::MESSAGE_TYPE_ATTRIBUTE;
use crate::broker::{Broker, illegal, invalid};
use crate::protocol::codes::response;
use crate::protocol::message::names;
use crate::protocol::{Flaw, Refusal, perm};
use crate::state::{Image, TopicSettings};

/// A remoting client orders messages by choosing queues and sends them as plain ones, so from it
/// `FIFO` and `NORMAL` topics take the same.
fn check_type(header: &SendHeader, settings: &TopicSettings, kind: Kind) -> Result<(), Refusal> {
    let name = header.topic;
    let Some(declared) = settings.attributes.get(MESSAGE_TYPE_ATTRIBUTE) else {
        return Ok(());
    };
    let (what, fitting): (_, &[_]) = match kind {
        Kind::Plain => match header.ordered {
            None => ("plain", &["NORMAL", "FIFO"]),
            Some(false) => ("normal", &["NORMAL"]),
            Some(true) => ("FIFO", &["FIFO"]),
        },
        Kind::Level(_) | Kind::Timer(_) => ("delayed", &["DELAY"]),
        Kind::Transactional => ("transactional", &["TRANSACTION"]),
    };
    let mut fitting = fitting.iter().chain(&["MIXED", "UNSPECIFIED"]);
    if fitting.any(|fitting| fitting.eq_ignore_ascii_case(declared)) {
        return Ok(());
    }
    Err(illegal(format!(
        "the topic {name:?} has {MESSAGE_TYPE_ATTRIBUTE}={declared}, and takes no {what} messages"
    ))
    .of(Flaw::Type))
}

impl Broker {
    /// The queue to write to, and whether its topic is multi-tag. Creates the topic if it may.
    pub(super) async fn writable_queue(
        &self,
        header: &SendHeader<'_>,
        kind: Kind,
    ) -> Result<(u32, bool), Refusal> {
        let find = |image: &Image| {
            let topic = find_topic(&image.state, header.topic)?;
            let any_queue = || fastrand::u32(..topic.settings.write_queues.max(1));
            let queue_id = header.queue_id.unwrap_or_else(any_queue);
            topic.check_writable(queue_id)?;
            check_type(header, &topic.settings, kind)?;
            Ok((queue_id, topic.settings.multi_tag))
        };
        match self.look_up(find).await {
            Err(missing) if missing.code == response::TOPIC_NOT_EXIST => {
                let settings = self.inherited_settings(header, missing)?;
                self.ensure_topic(header.topic, settings).await?;
                self.look_up(find).await
            }
            found => found,
        }
    }

    fn inherited_settings(
        &self,
        header: &SendHeader,
        missing: Refusal,
    ) -> Result<TopicSettings, Refusal> {
        let because =
            |cause| Refusal::new(missing.code, format!("{}, and {cause}", missing.remark));
        if !self.settings().auto_create_topics {
            return Err(because("autoCreateTopicEnable is off"));
        }
        let image = self.machine.view();
        let template = match image.state.topics.get(header.template) {
            Some(topic) => Some(topic.settings.clone()),
            // A new group's first leader takes sends before it has stored its own topics.
            None if header.template == names::AUTO_CREATE_TOPIC => self.default_template(),
            None => None,
        };
        let template = template.filter(|template| template.perm & perm::INHERIT != 0);
        let template =
            template.ok_or_else(|| because("the send names no default topic to create it from"))?;
        let queues = header
            .template_queues
            .min(template.write_queues)
            .clamp(1, MAX_QUEUES_PER_TOPIC);
        if let Some(queue_id) = header.queue_id.filter(|&id| id >= queues) {
            return Err(invalid(format!(
                "queue id {queue_id} is out of range: the new topic would have {queues} queues"
            )));
        }
        Ok(TopicSettings::plain(queues, template.perm & !perm::INHERIT))
    }
}
