//! Consumers' filter expressions.

use std::sync::Arc;

use serde::Deserialize;

use super::{Broker, Handled};
use crate::protocol::body::SubscriptionData;
use crate::protocol::codes::response;
use crate::protocol::sql::Selector;
use crate::protocol::{Command, Flaw, Refusal, clip, json};
use crate::state::Filter;

const MAX_TAG_EXPRESSION_BYTES: usize = 32 << 10;

pub fn no_classes() -> Refusal {
    let remark = "keelmq has no filter server and runs no uploaded filter class; subscribe with an SQL92 expression, which the broker evaluates itself";
    Refusal::new(response::REQUEST_CODE_NOT_SUPPORTED, remark)
}

impl Broker {
    pub(super) fn filter(&self, kind: &str, expression: &str) -> Result<Arc<Filter>, Refusal> {
        let unsupported =
            |remark: String| Err(Refusal::new(response::SYSTEM_ERROR, remark).of(Flaw::Filter));
        let malformed = |remark: String| Refusal::new(response::SUBSCRIPTION_PARSE_FAILED, remark);
        Ok(Arc::new(match kind {
            "" | "TAG" if expression.len() > MAX_TAG_EXPRESSION_BYTES => {
                return Err(malformed(format!(
                    "the tag expression is over the limit of {MAX_TAG_EXPRESSION_BYTES} bytes"
                )));
            }
            "" | "TAG" => Filter::tags(expression),
            "SQL92" if !self.config.sql_filters => {
                return unsupported(
                    "this broker does not filter by SQL92 (enablePropertyFilter)".into(),
                );
            }
            "SQL92" => Filter::Sql(
                Selector::parse(expression).map_err(|error| malformed(error.to_string()))?,
            ),
            _ => {
                return unsupported(format!(
                    "{:?} filters are not supported; use TAG or SQL92",
                    clip(kind)
                ));
            }
        }))
    }

    /// A Java consumer asks this before it starts, and so fails at once if its filter is no good.
    pub(super) fn check_subscription(&self, request: &Command) -> Handled {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Check {
            subscription_data: SubscriptionData,
        }
        let subscription = json::parse::<Check>(&request.body)?.subscription_data;
        self.subscription_filter(&subscription)?;
        Ok(Command::success())
    }

    pub(super) fn subscription_filter(
        &self,
        data: &SubscriptionData,
    ) -> Result<Arc<Filter>, Refusal> {
        if data.class_filter_mode {
            return Err(no_classes());
        }
        self.filter(&data.expression_type, &data.sub_string)
    }
}
