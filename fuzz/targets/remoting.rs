//! What clients send: frames with their headers, and JSON bodies.

use std::io::Read;

use bytes::{BufMut, BytesMut};
use flate2::read::ZlibEncoder;
use serde_json::Value;

use super::{Target, texts};
use crate::protocol::body::{
    ClusterInfo, HeartbeatData, RegisterBrokerBody, SubscriptionGroupConfig, TopicRouteData,
};
use crate::protocol::{Command, Encoding, frame, json};

/// A stream reads the same however it is cut into pieces, and a command survives being sent on.
pub const FRAMES: Target = Target {
    name: "frames",
    run: |input| {
        let (commands, is_whole) = read_stream(input, input.len().max(1));
        assert_eq!(read_stream(input, 7).0, commands);
        for command in commands.iter().flatten() {
            let mut bytes = BytesMut::new();
            command.encode(&mut bytes);
            let again = frame::decode(&mut bytes).unwrap().unwrap();
            assert!(bytes.is_empty());
            assert_eq!(essence(&again), essence(command));
        }
        is_whole && commands.iter().all(Option::is_some)
    },
    seeds: || {
        let stream = |encoding| {
            let send = Command::request(310)
                .with("b", "T")
                .with("i", "K\u{1}é\u{2}");
            let mut bytes = BytesMut::new();
            for command in [send.with_body("hello"), Command::error(1, "why")] {
                Command {
                    encoding,
                    ..command
                }
                .encode(&mut bytes);
            }
            bytes.to_vec()
        };
        vec![stream(Encoding::Json), stream(Encoding::Binary)]
    },
};

/// Each command, or `None` for a skipped frame, and whether nothing was left over.
fn read_stream(input: &[u8], piece_bytes: usize) -> (Vec<Option<Command>>, bool) {
    let (mut buffer, mut commands) = (BytesMut::new(), Vec::new());
    for piece in input.chunks(piece_bytes) {
        buffer.put_slice(piece);
        loop {
            match frame::decode(&mut buffer) {
                Ok(None) => break,
                Ok(command) => commands.push(command),
                Err(bad) if bad.was_skipped() => commands.push(None),
                Err(_) => return (commands, false),
            }
        }
    }
    (commands, buffer.is_empty())
}

fn essence(command: &Command) -> impl PartialEq + std::fmt::Debug {
    let fields: Vec<_> = command.fields.iter().collect();
    let numbers = [command.code, command.version, command.opaque, command.flag];
    (numbers, &command.remark, fields, &command.body)
}

/// Quoting bare keys leaves standard JSON as it is.
pub const JSON: Target = Target {
    name: "json",
    run: |input| {
        let lenient = json::parse::<Value>(input).ok();
        if let Ok(standard) = serde_json::from_slice::<Value>(input) {
            assert_eq!(lenient, Some(standard));
        }
        let _ = json::parse::<HeartbeatData>(input);
        let _ = json::parse::<SubscriptionGroupConfig>(input);
        let _ = json::parse::<RegisterBrokerBody>(input);
        let _ = json::parse::<TopicRouteData>(input);
        let _ = json::parse::<ClusterInfo>(input);
        // Stored, not squeezed, so that a change to the input is a small one inside the stream.
        let mut wrapped = Vec::new();
        let mut encoder = ZlibEncoder::new(input, flate2::Compression::none());
        encoder.read_to_end(&mut wrapped).unwrap();
        RegisterBrokerBody::from_compressed(&wrapped).is_ok() || lenient.is_some()
    },
    seeds: || {
        texts(&[
            r#"{"brokerDatas":[{"brokerAddrs":{0:"a:1",-1 :"b\":2"},"brokerName":"b","cluster":"c"}],"queueDatas":[]}"#,
            r#"{"clientID":"c","producerDataSet":null,"consumerDataSet":[{"groupName":"G","consumeType":1,
               "messageModel":"CLUSTERING","subscriptionDataSet":[{"topic":"T","subVersion":"12"}]}]}"#,
            r#"{"topicConfigSerializeWrapper":{"topicConfigTable":{"T":{"topicName":"T","perm":6}}}}"#,
            "\0\0\0\x02{}\0\0\0\x01\0\0\0\x12T 4 2 6 SINGLE_TAG",
        ])
    },
};
