use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::protocol::Language;

fn raw_frame(encoding: u8, header: &[u8], body: &[u8]) -> BytesMut {
    let mut frame = BytesMut::new();
    frame.put_u32((4 + header.len() + body.len()) as u32);
    frame.put_u8(encoding);
    frame.put_uint(header.len() as u64, 3);
    frame.put_slice(header);
    frame.put_slice(body);
    frame
}

#[test]
fn reads_the_json_of_the_cpp_client() {
    let header = br#"{"code":310,"extFields":{"b":"T","e":3,"m":"0"},"flag":2,"language":"CPP",
        "opaque":9,"remark":"","version":63,"serializeTypeCurrentRPC":"JSON"}
"#;
    let command = decode(&mut raw_frame(0, header, b"hi")).unwrap().unwrap();
    assert_eq!(
        (command.code, command.opaque, command.version),
        (310, 9, 63)
    );
    assert_eq!(command.language.name(), "CPP");
    assert_eq!(command.fields.parse::<i32>("e"), Ok(3));
    assert!(command.is_oneway() && !command.is_response());
    assert_eq!((command.remark, &command.body[..]), (None, &b"hi"[..]));
}

#[test]
fn writes_both_headers_byte_for_byte() {
    let mut command = Command::error(17, "no").with("k", 12).with_body("B");
    command.opaque = 5;
    let mut out = BytesMut::new();
    command.encode(&mut out);
    let json = br#"{"code":17,"language":"JAVA","version":479,"opaque":5,"flag":1,"remark":"no","extFields":{"k":"12"}}"#;
    assert_eq!(out.split(), raw_frame(0, json, b"B"));

    command.encoding = Encoding::Binary;
    command.encode(&mut out);
    let binary = b"\0\x11\0\x01\xdf\0\0\0\x05\0\0\0\x01\0\0\0\x02no\0\0\0\x09\0\x01k\0\0\0\x0212";
    assert_eq!(out, raw_frame(1, binary, b"B"));
}

#[test]
fn a_code_too_wide_for_the_binary_header_goes_as_json() {
    let mut out = BytesMut::new();
    Command {
        encoding: Encoding::Binary,
        ..Command::request(200_050)
    }
    .encode(&mut out);
    assert_eq!(decode(&mut out).unwrap(), Some(Command::request(200_050)));
}

#[test]
fn a_length_prefix_reserves_nothing() {
    let mut input = BytesMut::from(&b"\0\xff\0\0\0\0\0\x02{}"[..]);
    let capacity = input.capacity();
    assert!(decode(&mut input).unwrap().is_none());
    assert_eq!(input.capacity(), capacity);
}

#[test]
fn a_small_body_does_not_keep_the_read_buffer() {
    let mut input = raw_frame(0, br#"{"code":324}"#, b"small");
    let buffer = input.as_ptr_range();
    let command = decode(&mut input).unwrap().unwrap();
    assert_eq!(command.body, "small");
    assert!(!buffer.contains(&command.body.as_ptr()));
}

#[test]
fn a_bad_header_with_a_readable_opaque_is_skipped() {
    let long = format!(
        r#"{{"code":10,"remark":"{}","opaque":7}}"#,
        "x".repeat(MAX_HEADER_BYTES)
    );
    let cases: [(u8, &[u8], &str); 5] = [
        (
            0,
            br#"{"code":10,"extFields":{"a":[]},"opaque":7}"#,
            "in extFields",
        ),
        (
            0,
            b"{\"code\":10,\"extFields\":{\"a\":\"\xff\"},\"opaque\":7}",
            "not UTF-8",
        ),
        (0, br#"{"opaque":7}"#, "missing field `code`"),
        (0, long.as_bytes(), "the limit is 262144"),
        (
            1,
            b"\0\x0a\0\0\0\0\0\0\x07\0\0\0\0\x7f\xff\xff\xff",
            "middle of a field",
        ),
    ];
    for (encoding, header, cause) in cases {
        let mut input = raw_frame(encoding, header, b"body");
        Command::request(1).encode(&mut input);
        let bad = decode(&mut input).unwrap_err();
        assert!(bad.to_string().contains(cause), "{bad}");
        assert!(bad.was_skipped());
        assert_eq!(bad.envelope.unwrap().opaque, 7);
        assert_eq!(decode(&mut input).unwrap(), Some(Command::request(1)));
    }
}

#[test]
fn lost_framing_is_named_as_soon_as_it_shows() {
    let cases: [(&[u8], &str); 8] = [
        (b"\0\0\0\0", "no room for a header"),
        (b"\xff\xff\xff\xff", "no room for a header"),
        (b"GET / HTTP/1.1", "header encoding is 47"),
        (b"\x16\x03\x01\x02", "not TLS"),
        (b"\0\0\0\x08\0\0\0\x05", "does not fit"),
        (b"\0\0\0\x05\0\0\0\x01{", "malformed"),
        (b"\x7f\0\0\0\0\xff\0\0", "the limit is 16777216"),
        (
            b"\x01\0\0\0\0\0\0\x0c{\"opaque\":7}",
            "the limit is 16777216",
        ),
    ];
    for (input, cause) in cases {
        let bad = decode(&mut BytesMut::from(input)).unwrap_err();
        assert!(bad.to_string().contains(cause), "{bad}");
        assert!(!bad.was_skipped());
    }
}

prop_compose! {
    fn any_command()(
        (code, version, opaque, flag) in any::<(i16, i16, i32, i32)>(),
        language in 0..14u8,
        binary in any::<bool>(),
        remark in proptest::option::of("(?s).{1,20}"),
        fields in btree_map("(?s).{0,8}", "(?s).{0,30}", 0..6),
        body in vec(any::<u8>(), 0..64),
    ) -> Command {
        let command = Command {
            version: version.into(),
            opaque,
            flag,
            language: Language(language),
            encoding: if binary { Encoding::Binary } else { Encoding::Json },
            remark,
            ..Command::request(code.into()).with_body(body)
        };
        fields.iter().fold(command, |command, (key, value)| command.with(key, value))
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn commands_survive_any_chunking(commands in vec(any_command(), 1..4), chunk in 1..200usize) {
        let mut stream = BytesMut::new();
        commands.iter().for_each(|command| command.encode(&mut stream));
        let mut input = BytesMut::new();
        let mut decoded = Vec::new();
        for piece in stream.chunks(chunk) {
            input.put_slice(piece);
            decoded.extend(std::iter::from_fn(|| decode(&mut input).unwrap()));
        }
        prop_assert_eq!(decoded, commands);
        prop_assert!(input.is_empty());
    }

    #[test]
    fn a_damaged_header_never_costs_the_next_frame(
        command in any_command(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut input = BytesMut::new();
        command.encode(&mut input);
        let header_bytes = input.len() - PREFIX_BYTES - command.body.len();
        for (position, byte) in damage {
            input[PREFIX_BYTES + position.index(header_bytes)] = byte;
        }
        command.encode(&mut input);
        prop_assert!(!matches!(decode(&mut input), Ok(None)));
        prop_assert_eq!(decode(&mut input).unwrap(), Some(command));
    }
}
