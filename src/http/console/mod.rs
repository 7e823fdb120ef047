//! The console's files, and the JSON that they draw. The JSON is for the console alone.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::Query;
use axum::http::{StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use serde::Serialize;
use serde_json::json;

use super::visitor::{Room, Visitor};
use super::{Fault, Site};
use crate::broker::observe::{Backlog, Observer, Search};
use crate::protocol::Refusal;
use crate::protocol::codes::response;

const SCRIPT: &str = "text/javascript; charset=utf-8";

#[rustfmt::skip]
const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/console.css", "text/css; charset=utf-8", include_str!("console.css")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/main.js", SCRIPT, include_str!("main.js")),
    ("/parts.js", SCRIPT, include_str!("parts.js")),
    ("/chart.js", SCRIPT, include_str!("chart.js")),
    ("/overview.js", SCRIPT, include_str!("overview.js")),
    ("/lists.js", SCRIPT, include_str!("lists.js")),
    ("/messages.js", SCRIPT, include_str!("messages.js")),
];

pub fn routes() -> Router<Arc<Site<Observer>>> {
    let mut router = Router::new()
        .route("/api/node", get(node))
        .route("/api/topics", get(topics))
        .route("/api/groups", get(groups))
        .route("/api/messages", get(messages));
    for (path, content_type, text) in FILES {
        let file = ([(header::CONTENT_TYPE, content_type)], text);
        router = router.route(path, get(move |_: Visitor<Observer>| async move { file }));
    }
    router
}

async fn json(room: Room, value: impl Serialize + Send + 'static) -> Result<Response, Fault> {
    let write = move || serde_json::to_vec(&value).map_err(io::Error::other);
    room.fill("application/json", write).await
}

async fn node(visitor: Visitor<Observer>) -> Result<Response, Fault> {
    let (room, node) = (visitor.room().await?, &visitor.node);
    let report = json!({
        "node": node.node(),
        "history": node.history(),
        "showsMessages": node.shows_messages(),
        "user": node.access().is_on().then(|| visitor.caller.name()),
        "version": env!("CARGO_PKG_VERSION"),
    });
    json(room, report).await
}

async fn topics(visitor: Visitor<Observer>) -> Result<Response, Fault> {
    let room = visitor.room().await?;
    let mut topics = visitor.node.topics().await?;
    topics.retain(|topic| visitor.sees_topic(&topic.name));
    json(room, topics).await
}

async fn groups(visitor: Visitor<Observer>) -> Result<Response, Fault> {
    let room = visitor.room().await?;
    let mut backlog = visitor.node.backlog().await?;
    visitor.hide_from(&mut backlog);
    json(room, backlog).await
}

async fn messages(
    visitor: Visitor<Observer>,
    Query(search): Query<Search>,
) -> Result<Response, Fault> {
    if visitor.may_be_foreign {
        let cause =
            "this port is on loopback, and shows messages only as localhost or an IP address";
        return Err(Fault(StatusCode::FORBIDDEN, cause.into()));
    }
    let room = visitor.room().await?;
    // A read may be in the middle of a repair, so it goes on even if the connection does not.
    let lookup = tokio::spawn(async move {
        let found = visitor.node.messages(search, &visitor.caller).await?;
        json(room, found).await
    });
    lookup.await.map_err(io::Error::other)?
}

impl Visitor<Observer> {
    pub fn hide_from(&self, backlog: &mut Backlog) {
        (backlog.rows).retain(|row| self.sees_group(&row.group) && self.sees_topic(&row.topic));
        backlog.consumers.retain(|group, _| self.sees_group(group));
        (backlog.dead_letters).retain(|group, _| self.sees_group(group));
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.code {
            response::NO_PERMISSION => StatusCode::FORBIDDEN,
            response::INVALID_PARAMETER => StatusCode::BAD_REQUEST,
            response::TOPIC_NOT_EXIST => StatusCode::NOT_FOUND,
            response::SERVICE_NOT_AVAILABLE | response::SYSTEM_BUSY => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, refusal.remark)
    }
}
