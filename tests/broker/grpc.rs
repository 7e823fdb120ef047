//! The gRPC port: what released clients cannot be made to say, and calls between groups.

use std::io::Write;
use std::sync::LazyLock;

use futures_util::stream::{self, StreamExt};
use http_body_util::StreamBody;
use tonic::codegen::Service;

use crate::common::daemon::Daemon;
use crate::common::wait_until;
use crate::support::accounts::protected;
use crate::support::grpc::api::*;
use crate::support::grpc::*;
use crate::support::requests::{max_offset, put_topic, route};
use crate::support::{bodies, name_server, read_queue, single};

fn restarted_with_grpc(mut broker: Daemon) -> Daemon {
    broker.stop();
    open_grpc(&mut broker).start();
    broker
}

fn broker(settings: &str) -> Daemon {
    restarted_with_grpc(single(settings).0)
}

fn plain(body: &str) -> Message {
    message(body, |_| {})
}

fn due_in(seconds: i64) -> Option<prost_types::Timestamp> {
    let seconds = chrono::Utc::now().timestamp() + seconds;
    Some(prost_types::Timestamp { seconds, nanos: 0 })
}

#[tokio::test]
async fn a_bad_message_gets_its_own_code_and_nothing_is_stored() {
    let broker = broker("maxMessageSize=2048");
    let client = Channel::to(&broker).await;
    let with = |edit: fn(&mut SystemProperties)| message("m", edit);
    let sized = |size| Message {
        body: vec![b'.'; size].into(),
        ..plain("m")
    };
    let to = |topic| Message {
        topic: named(topic),
        ..plain("m")
    };
    let noted = |name: &str, value: String| Message {
        user_properties: [(name.into(), value)].into(),
        ..plain("m")
    };
    for (message, code, cause) in [
        (to("a b"), Code::IllegalTopic, "illegal character"),
        (to("absent"), Code::TopicNotFound, "does not exist"),
        (to("SCHEDULE_TOPIC_XXXX"), Code::Forbidden, "reserved"),
        (sized(0), Code::MessageBodyEmpty, "empty"),
        (sized(2049), Code::MessageBodyTooLarge, "maxMessageSize"),
        (
            noted("DELAY", "1".into()),
            Code::IllegalMessagePropertyKey,
            "reserved",
        ),
        (
            noted("a", "\u{2}DELAY\u{1}1".into()),
            Code::IllegalMessagePropertyKey,
            "cannot hold",
        ),
        (
            noted("a", ".".repeat(40_000)),
            Code::MessagePropertiesTooLarge,
            "limit",
        ),
        (
            with(|it| it.message_id.clear()),
            Code::IllegalMessageId,
            "blank",
        ),
        (
            with(|it| it.tag = Some("a|b".into())),
            Code::IllegalMessageTag,
            "'|'",
        ),
        (
            with(|it| it.keys = vec![" ".into()]),
            Code::IllegalMessageKey,
            "blank",
        ),
        (
            with(|it| it.message_group = Some(" ".into())),
            Code::IllegalMessageGroup,
            "blank",
        ),
        (
            with(|it| it.message_type = 2),
            Code::MessagePropertyConflictWithType,
            "message group",
        ),
        (with(|it| it.message_type = 5), Code::Unsupported, "type 5"),
        (
            with(|it| it.body_encoding = 2),
            Code::MessageCorrupted,
            "inflate",
        ),
        (
            with(|it| it.delivery_timestamp = due_in(1 << 40)),
            Code::IllegalDeliveryTime,
            "timerMaxDelaySec",
        ),
    ] {
        expect(&client.send(&[message]).await.status, code, cause);
    }
    expect(
        &client.send(&[]).await.status,
        Code::BadRequest,
        "no message",
    );
    expect(
        &client.send(&[plain("m"), to("U")]).await.status,
        Code::BadRequest,
        "share their topic",
    );
    assert!(bodies(&broker).is_empty() && read_queue(&broker, "T", 1).is_empty());
}

#[tokio::test]
async fn a_bad_receive_or_handle_gets_its_own_code() {
    let broker = broker("");
    let client = Channel::to(&broker).await;
    let sql = Some(FilterExpression {
        r#type: 2,
        expression: "a > 1".into(),
    });
    for (request, code, cause) in [
        (receive(0), Code::MessageNotFound, "no new message"),
        (receive(-1), Code::IllegalPollingTime, "negative"),
        (
            ReceiveMessageRequest {
                group: None,
                ..receive(0)
            },
            Code::IllegalConsumerGroup,
            "empty",
        ),
        (
            ReceiveMessageRequest {
                batch_size: 0,
                ..receive(0)
            },
            Code::BadRequest,
            "1 to 32",
        ),
        (
            ReceiveMessageRequest {
                invisible_duration: None,
                ..receive(0)
            },
            Code::IllegalInvisibleTime,
            "missing",
        ),
        (
            ReceiveMessageRequest {
                invisible_duration: seconds(i64::MAX),
                ..receive(0)
            },
            Code::IllegalInvisibleTime,
            "12 hours",
        ),
        (
            ReceiveMessageRequest {
                filter_expression: sql,
                ..receive(0)
            },
            Code::IllegalFilterExpression,
            "enablePropertyFilter",
        ),
    ] {
        expect(&client.receive(request).await.0, code, cause);
    }
    ok(&client.send(&[plain("m")]).await.status);
    let (_, messages) = client.receive(receive(60)).await;
    let (good, stale) = (system(&messages[0]).receipt_handle(), "0 9 9 broker-a");
    expect(
        &client.ack(&["nonsense"]).await.status,
        Code::InvalidReceiptHandle,
        "no receipt handle",
    );
    expect(
        &client.ack(&[stale]).await.status,
        Code::InvalidReceiptHandle,
        "does not hold",
    );
    let mixed = client.ack(&[stale, good]).await;
    expect(&mixed.status, Code::MultipleResults, "");
    ok(&mixed.entries[1].status);
    let nameless = client
        .with("x-mq-client-id", "")
        .rpc()
        .heartbeat(HeartbeatRequest::default())
        .await;
    expect(
        &nameless.unwrap().into_inner().status,
        Code::ClientIdRequired,
        "x-mq-client-id",
    );
}

/// The gRPC status and message for a body that is sent as it is, and then stalls.
async fn raw_call(client: &Channel, name: &str, bytes: &'static [u8]) -> (String, String) {
    let frame = Ok::<_, tonic::Status>(hyper::body::Frame::data(bytes::Bytes::from(bytes)));
    let body = tonic::body::Body::new(StreamBody::new(
        stream::iter([frame]).chain(stream::pending()),
    ));
    let request = hyper::Request::post(format!(
        "http://test/apache.rocketmq.v2.MessagingService/{name}"
    ));
    let response = client
        .clone()
        .call(request.body(body).unwrap())
        .await
        .unwrap();
    let status = tonic::Status::from_header_map(response.headers()).unwrap();
    (format!("{:?}", status.code()), status.message().into())
}

static MANY_EMPTY_MESSAGES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let fields = b"\x0a\0".repeat(6000);
    [&[0], &(fields.len() as u32).to_be_bytes()[..], &fields].concat()
});

#[tokio::test]
async fn unknown_huge_and_stalled_calls_are_refused_by_name() {
    let broker = broker("requestReadTimeoutMillis=200");
    let client = Channel::to(&broker).await;
    for (name, bytes, code, cause) in [
        (
            "PullMessage",
            &b"\0\0\0\0\0"[..],
            "Unimplemented",
            "does not offer PullMessage",
        ),
        (
            "SendMessage",
            b"\0\x7f\0\0\0",
            "ResourceExhausted",
            "the limit is 4718592",
        ),
        (
            "SendMessage",
            &MANY_EMPTY_MESSAGES,
            "ResourceExhausted",
            "over 5000 items",
        ),
        (
            "Heartbeat",
            b"\0\0\x10\0\0",
            "ResourceExhausted",
            "the limit is 524288",
        ),
        (
            "SendMessage",
            b"\0\0\0\x10\0half",
            "DeadlineExceeded",
            "requestReadTimeoutMillis",
        ),
    ] {
        let (given, message) = raw_call(&client, name, bytes).await;
        assert!(
            given == code && message.contains(cause),
            "{name}: {given}: {message}"
        );
    }
}

#[tokio::test]
async fn connections_count_with_the_remoting_ones_and_idle_ones_end() {
    let (mut broker, _) = single("");
    broker.set("maxConnections=2 serverChannelMaxIdleTimeSeconds=2");
    let broker = restarted_with_grpc(broker);
    // The connection that found the broker started may count for a moment longer.
    let mut clients = Vec::new();
    while clients.len() < 2 {
        let client = Channel::to(&broker).await;
        let answered = client.rpc().heartbeat(HeartbeatRequest::default()).await;
        clients.extend(answered.is_ok().then_some(client));
    }
    broker.connect().receive(-1).refused(2, "maxConnections");
    let is_served = move || {
        broker
            .connect()
            .try_call(&max_offset("T", 0))
            .is_ok_and(|it| it.code() == 0)
    };
    tokio::task::spawn_blocking(|| wait_until("the idle connection to end", is_served))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_batch_and_a_gzip_body_are_stored_as_remoting_clients_read_them() {
    let broker = broker("");
    broker.connect().call(&put_topic("T", 1)).ok();
    let client = Channel::to(&broker).await;
    let mut zipper = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    zipper.write_all(b"zipped").unwrap();
    let zipped = Message {
        body: zipper.finish().unwrap().into(),
        ..message("z", |it| it.body_encoding = 2)
    };
    let sent = client.send(&[plain("first"), zipped]).await;
    assert_eq!(
        Vec::from_iter(sent.entries.iter().map(|it| (&*it.message_id, it.offset))),
        [("first", 0), ("z", 1)]
    );
    let stored = read_queue(&broker, "T", 0);
    assert_eq!(
        (
            &*stored[1].text(),
            stored[1].sys_flag,
            stored[1].property("UNIQ_KEY")
        ),
        ("zipped", 0, Some("z"))
    );
}

#[tokio::test]
async fn a_push_consumers_leases_last_until_it_leaves() {
    let broker = broker("grpcRenewedLeaseMillis=1500");
    let (holder, other) = (Channel::to(&broker).await, Channel::to(&broker).await);
    let renewed = || ReceiveMessageRequest {
        auto_renew: true,
        invisible_duration: None,
        ..receive(60)
    };
    ok(&holder.send(&[plain("m")]).await.status);
    ok(&holder.receive(renewed()).await.0);
    expect(
        &other.receive(receive(4)).await.0,
        Code::MessageNotFound,
        "",
    );

    let left = holder
        .rpc()
        .notify_client_termination(NotifyClientTerminationRequest {})
        .await;
    ok(&left.unwrap().into_inner().status);
    let (_, given_back) = other.receive(renewed()).await;
    assert_eq!(system(&given_back[0]).delivery_attempt, Some(1));

    drop(other);
    let (_, lapsed) = holder.receive(receive(60)).await;
    assert_eq!(system(&lapsed[0]).delivery_attempt, Some(2));
}

#[tokio::test]
async fn each_call_needs_its_rights() {
    let broker = restarted_with_grpc(protected("").0);
    let anyone = Channel::to(&broker).await;
    let user = |name: &str| anyone.clone().signed(name, &format!("{name}-s3cret"));
    expect(
        &anyone.send(&[plain("m")]).await.status,
        Code::Unauthorized,
        "no access key",
    );
    expect(
        &anyone
            .clone()
            .signed("writer", "guess")
            .send(&[plain("m")])
            .await
            .status,
        Code::Unauthorized,
        "wrong",
    );
    expect(
        &user("reader").send(&[plain("m")]).await.status,
        Code::Forbidden,
        "publish",
    );
    let half = user("writer")
        .send(&[message("m", |it| it.message_type = 4)])
        .await
        .entries
        .remove(0);
    let decision = |topic| EndTransactionRequest {
        topic: named(topic),
        message_id: half.message_id.clone(),
        transaction_id: half.transaction_id.clone(),
        resolution: 1,
    };
    // The right to publish to one topic does not decide another's transaction.
    for (name, topic, code) in [
        ("other", "T", Code::Forbidden),
        ("other", "U", Code::BadRequest),
        ("writer", "T", Code::Ok),
    ] {
        let decided = user(name).rpc().end_transaction(decision(topic)).await;
        expect(&decided.unwrap().into_inner().status, code, "");
    }
    expect(
        &user("writer").receive(receive(0)).await.0,
        Code::Forbidden,
        "read the topic",
    );
    let (_, messages) = user("reader").receive(receive(60)).await;
    let handle = system(&messages[0]).receipt_handle();
    expect(
        &user("other").ack(&[handle]).await.status,
        Code::Forbidden,
        "",
    );
    ok(&user("reader").ack(&[handle]).await.status);
    let routed = user("other")
        .rpc()
        .query_route(QueryRouteRequest { topic: named("T") })
        .await;
    expect(
        &routed.unwrap().into_inner().status,
        Code::Forbidden,
        "see the topic",
    );
}

#[tokio::test]
async fn any_node_passes_a_call_on_to_the_group_that_it_is_for() {
    let names = name_server();
    let groups = ["a", "b"].map(|name| {
        broker(&format!(
            "brokerName={name} recallMessageEnable=true namesrvAddr={}",
            names.addr()
        ))
    });
    wait_until("both groups in the route", || {
        let found = names.connect().call(&route("T"));
        found.code() == 0 && found.json()["filterServerTable"].as_object().unwrap().len() == 2
    });
    let clients = [Channel::to(&groups[0]).await, Channel::to(&groups[1]).await];
    let [a, b] = &clients;
    let routed = a
        .rpc()
        .query_route(QueryRouteRequest { topic: named("T") })
        .await;
    let queues = routed.unwrap().into_inner().message_queues;
    let port = |it: &MessageQueue| {
        it.broker
            .as_ref()
            .unwrap()
            .endpoints
            .as_ref()
            .unwrap()
            .addresses[0]
            .port
    };
    let ports = groups.each_ref().map(|it| i32::from(grpc_addr(it).port()));
    assert_eq!(Vec::from_iter(queues.iter().map(port)), ports.repeat(2));

    for turn in 0..24 {
        let fifo = message(&format!("{}-{turn}", turn / 2), |it| {
            it.message_group = Some((turn / 2).to_string())
        });
        ok(&clients[turn % 2].send(&[fifo]).await.status);
    }
    for (group, queue) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let stored = read_queue(&groups[group], "T", queue);
        let keys = Vec::from_iter(stored.iter().map(|it| it.property("__SHARDINGKEY")));
        assert!(
            !keys.is_empty() && keys.chunks(2).all(|it| it.len() == 2 && it[0] == it[1]),
            "{keys:?}"
        );
    }

    let (_, messages) = a
        .receive(ReceiveMessageRequest {
            message_queue: Some(queues[1].clone()),
            ..receive(60)
        })
        .await;
    let handle = system(&messages[0]).receipt_handle();
    assert!(handle.ends_with(" b"), "{handle}");
    ok(&a.ack(&[handle]).await.status);

    let timed = b
        .send(&[message("timed", |it| it.delivery_timestamp = due_in(3600))])
        .await
        .entries
        .remove(0);
    let recalled = a
        .rpc()
        .recall_message(RecallMessageRequest {
            topic: named("T"),
            recall_handle: timed.recall_handle,
        })
        .await;
    assert_eq!(recalled.unwrap().into_inner().message_id, "timed");
    expect(
        &a.ack(&["0 0 0 nowhere"]).await.status,
        Code::HaNotAvailable,
        "no node in the topic's route",
    );
}
