//! The body with which a broker registers at a name server.

use std::io::Read;

use bytes::{Buf, TryGetError};
use flate2::read::ZlibDecoder;
use serde::{Deserialize, Serialize};

use super::{TopicConfig, TopicConfigTable};
use crate::protocol::codes::response;
use crate::protocol::frame::MAX_FRAME_BYTES;
use crate::protocol::header::take_prefixed;
use crate::protocol::{Refusal, clip, json};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RegisterBrokerBody {
    #[serde(rename = "topicConfigSerializeWrapper")]
    pub topics: TopicConfigTable,
    pub filter_server_list: Vec<String>,
}

impl RegisterBrokerBody {
    /// The value of the header field `bodyCrc32`: CRC-32 without its top bit.
    pub fn checksum(body: &[u8]) -> u32 {
        crc32fast::hash(body) & 0x7fff_ffff
    }

    /// Reads the form that Java brokers send with `compressedRegister`: a zlib stream of the data
    /// version and one line per topic. It may inflate to the size of a frame.
    pub fn from_compressed(body: &[u8]) -> Result<Self, Refusal> {
        let mut inflated = Vec::new();
        let mut decoder = ZlibDecoder::new(body).take(MAX_FRAME_BYTES as u64 + 1);
        decoder
            .read_to_end(&mut inflated)
            .map_err(|error| malformed(&error.to_string()))?;
        if inflated.len() > MAX_FRAME_BYTES {
            return Err(malformed(&format!(
                "it inflates to over {MAX_FRAME_BYTES} bytes"
            )));
        }

        let truncated = |_: TryGetError| malformed("it ends in the middle of a field");
        let input = &mut inflated.as_slice();
        let mut topics = TopicConfigTable {
            data_version: json::parse(take_prefixed(input, 4).map_err(truncated)?)?,
            ..TopicConfigTable::default()
        };
        for _ in 0..input.try_get_u32().map_err(truncated)? {
            let line = String::from_utf8_lossy(take_prefixed(input, 4).map_err(truncated)?);
            let topic = parse_topic_line(&line)
                .ok_or_else(|| malformed(&format!("{:?} is not a topic", clip(&line))))?;
            topics
                .topic_config_table
                .insert(topic.topic_name.clone(), topic);
        }
        // Filter servers and static-topic mappings follow; no route of ours uses them.
        Ok(Self {
            topics,
            filter_server_list: Vec::new(),
        })
    }
}

fn malformed(cause: &str) -> Refusal {
    let remark = format!("the compressed registration is unreadable: {cause}");
    Refusal::new(response::INVALID_PARAMETER, remark)
}

fn parse_topic_line(line: &str) -> Option<TopicConfig> {
    let mut words = line.split(' ');
    Some(TopicConfig {
        topic_name: words.next()?.into(),
        read_queue_nums: words.next()?.parse().ok()?,
        write_queue_nums: words.next()?.parse().ok()?,
        perm: words.next()?.parse().ok()?,
        topic_filter_type: words.next()?.into(),
        ..TopicConfig::default()
    })
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use flate2::Compression;
    use flate2::read::ZlibEncoder;

    use super::*;

    fn deflate(plain: &[u8]) -> Vec<u8> {
        let mut deflated = Vec::new();
        ZlibEncoder::new(plain, Compression::fast())
            .read_to_end(&mut deflated)
            .unwrap();
        deflated
    }

    fn compressed(claimed_topics: u32, line: &str) -> Vec<u8> {
        let version = br#"{"counter":3,"stateVersion":2,"timestamp":1}"#;
        let mut plain = Vec::new();
        plain.put_u32(version.len() as u32);
        plain.put_slice(version);
        plain.put_u32(claimed_topics);
        plain.put_u32(line.len() as u32);
        plain.put_slice(line.as_bytes());
        deflate(&plain)
    }

    #[test]
    fn the_compressed_form_reads_like_the_plain_one() {
        let plain = br#"{"filterServerList":[],"topicConfigSerializeWrapper":{
            "dataVersion":{"counter":3,"stateVersion":2,"timestamp":1},"mappingDataVersion":{},
            "topicConfigTable":{"T":{"topicName":"T","readQueueNums":4,"writeQueueNums":2,"perm":6}}}}"#;
        let body = RegisterBrokerBody::from_compressed(&compressed(1, "T 4 2 6 SINGLE_TAG {}"));
        assert_eq!(body.unwrap(), json::parse(plain).unwrap());
    }

    #[test]
    fn a_bad_compressed_form_is_refused_by_cause() {
        for (body, cause) in [
            (
                compressed(u32::MAX, "T 4 2 6 SINGLE_TAG"),
                "middle of a field",
            ),
            (compressed(1, "T four"), "\"T four\" is not a topic"),
            (deflate(&vec![0; MAX_FRAME_BYTES + 1]), "inflates to over"),
            (b"not zlib".to_vec(), "corrupt"),
        ] {
            let refusal = RegisterBrokerBody::from_compressed(&body).unwrap_err();
            assert!(refusal.remark.contains(cause), "{refusal}");
        }
    }
}
