//! A blocking client of the remoting protocol, in both header encodings.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, BufMut};
use ring::hmac;
use serde_json::{Map, Value, json};

use super::{DEADLINE, wait_for};

const RESPONSE_FLAG: i64 = 1;
const ONEWAY_FLAG: i32 = 2;

#[derive(Clone)]
pub struct Request {
    code: i32,
    fields: Map<String, Value>,
    body: Vec<u8>,
    flag: i32,
    binary: bool,
}

impl Request {
    /// The values of `fields` travel as text.
    pub fn new(code: i32, fields: Value) -> Self {
        let request = Self {
            code,
            fields: Map::new(),
            body: Vec::new(),
            flag: 0,
            binary: false,
        };
        let fields = fields.as_object().unwrap().iter();
        fields.fold(request, |request, (key, value)| match value {
            Value::String(text) => request.with(key, text),
            other => request.with(key, other),
        })
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.fields.insert(key.into(), value.to_string().into());
        self
    }

    pub fn without(mut self, key: &str) -> Self {
        self.fields.remove(key).unwrap();
        self
    }

    pub fn code(mut self, code: i32) -> Self {
        self.code = code;
        self
    }

    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    pub fn oneway(mut self) -> Self {
        self.flag = ONEWAY_FLAG;
        self
    }

    pub fn binary(mut self) -> Self {
        self.binary = true;
        self
    }

    /// Covers the fields and the body as they are now.
    pub fn signed(self, access_key: &str, secret_key: &str) -> Self {
        let request = self.with("AccessKey", access_key);
        let mut fields: Vec<_> = request.fields.iter().collect();
        fields.sort_by_key(|&(key, _)| key);
        let values: String = fields.iter().filter_map(|it| it.1.as_str()).collect();
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret_key.as_bytes());
        let signature = hmac::sign(&key, &[values.as_bytes(), &request.body].concat());
        request.with("Signature", STANDARD.encode(signature))
    }

    pub fn to_frame(&self, opaque: i32) -> Vec<u8> {
        if !self.binary {
            let header = json!({
                "code": self.code, "language": "JAVA", "version": 479,
                "opaque": opaque, "flag": self.flag, "extFields": self.fields,
            });
            return frame(0, header.to_string().as_bytes(), &self.body);
        }
        let mut fields = Vec::new();
        for (key, value) in &self.fields {
            let value = value.as_str().unwrap();
            fields.put_u16(key.len() as u16);
            fields.put_slice(key.as_bytes());
            fields.put_u32(value.len() as u32);
            fields.put_slice(value.as_bytes());
        }
        let mut header = Vec::new();
        header.put_i16(self.code as i16);
        header.put_u8(0);
        header.put_i16(479);
        header.put_i32(opaque);
        header.put_i32(self.flag);
        header.put_u32(0);
        header.put_u32(fields.len() as u32);
        header.put_slice(&fields);
        frame(1, &header, &self.body)
    }
}

pub fn frame(encoding: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32((4 + header.len() + body.len()) as u32);
    frame.put_u8(encoding);
    frame.put_uint(header.len() as u64, 3);
    [&frame, header, body].concat()
}

/// Takes a field that follows its length, which is `width` bytes wide.
pub fn take_sized<'a>(input: &mut &'a [u8], width: usize) -> &'a [u8] {
    let length = input.get_uint(width) as usize;
    input.split_off(..length).unwrap()
}

pub fn take_text(input: &mut &[u8], width: usize) -> String {
    str::from_utf8(take_sized(input, width)).unwrap().into()
}

/// A frame from the server: a response, or a notice.
pub struct Response {
    pub header: Value,
    pub body: Vec<u8>,
    pub binary: bool,
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = &self.body[..self.body.len().min(400)];
        write!(f, "{} {}", self.header, body.escape_ascii())
    }
}

impl Response {
    fn decode(mut frame: &[u8]) -> Self {
        let binary = frame.get_u8() == 1;
        let header = take_sized(&mut frame, 3);
        Self {
            header: match binary {
                true => binary_header(header),
                false => serde_json::from_slice(header).unwrap(),
            },
            body: frame.into(),
            binary,
        }
    }

    pub fn code(&self) -> i64 {
        self.header["code"].as_i64().unwrap()
    }

    /// The codes with which any request may meet an election.
    pub fn asks_for_retry(&self) -> bool {
        matches!(self.code(), 1 | 14)
    }

    #[track_caller]
    pub fn text(&self, key: &str) -> &str {
        let value = self.header["extFields"][key].as_str();
        value.unwrap_or_else(|| panic!("no {key} in {self:?}"))
    }

    #[track_caller]
    pub fn number<T: FromStr<Err: fmt::Debug>>(&self, key: &str) -> T {
        self.text(key).parse().unwrap()
    }

    /// `Null` if there is no body.
    pub fn json(&self) -> Value {
        match self.body.is_empty() {
            true => Value::Null,
            false => serde_json::from_slice(&self.body).unwrap(),
        }
    }

    #[track_caller]
    pub fn has_code(self, code: i64) -> Self {
        assert_eq!(self.code(), code, "{self:?}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.has_code(0)
    }

    #[track_caller]
    pub fn refused(self, code: i64, cause: &str) {
        let remark = self.header["remark"].as_str().unwrap_or_default();
        assert!(
            self.code() == code && remark.contains(cause),
            "expected code {code} and {cause:?}, got {self:?}"
        );
    }

    fn is_notice(&self) -> bool {
        self.header["flag"].as_i64().unwrap() & RESPONSE_FLAG == 0
    }
}

fn binary_header(mut input: &[u8]) -> Value {
    let mut header = json!({
        "code": input.get_i16(), "language": input.get_u8(), "version": input.get_i16(),
        "opaque": input.get_i32(), "flag": input.get_i32(), "remark": take_text(&mut input, 4),
    });
    let mut fields = take_sized(&mut input, 4);
    while !fields.is_empty() {
        let key = take_text(&mut fields, 2);
        header["extFields"][key] = take_text(&mut fields, 4).into();
    }
    assert!(input.is_empty(), "stray bytes after {header}");
    header
}

pub struct Peer {
    pub socket: TcpStream,
    /// Frames that came while another was awaited.
    pub unclaimed: Vec<Response>,
    last_opaque: i32,
    keys: Option<(String, String)>,
}

impl Peer {
    pub fn connect(addr: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect(addr)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        socket.set_write_timeout(Some(DEADLINE))?;
        Ok(Self {
            socket,
            unclaimed: Vec::new(),
            last_opaque: 0,
            keys: None,
        })
    }

    /// Signs every request from here on.
    pub fn signing_as(mut self, access_key: &str, secret_key: &str) -> Self {
        self.keys = Some((access_key.into(), secret_key.into()));
        self
    }

    /// Returns the opaque with which to `receive` the response.
    pub fn try_post(&mut self, request: &Request) -> io::Result<i32> {
        let signed =
            (self.keys.as_ref()).map(|(name, secret)| request.clone().signed(name, secret));
        let request = signed.as_ref().unwrap_or(request);
        self.last_opaque += 1;
        self.socket.write_all(&request.to_frame(self.last_opaque))?;
        Ok(self.last_opaque)
    }

    pub fn try_receive(&mut self, opaque: i32) -> io::Result<Response> {
        self.claim(|frame| !frame.is_notice() && frame.header["opaque"] == opaque)
    }

    pub fn try_call(&mut self, request: &Request) -> io::Result<Response> {
        let opaque = self.try_post(request)?;
        self.try_receive(opaque)
    }

    #[track_caller]
    pub fn post(&mut self, request: &Request) -> i32 {
        self.try_post(request).unwrap()
    }

    #[track_caller]
    pub fn receive(&mut self, opaque: i32) -> Response {
        self.try_receive(opaque).unwrap()
    }

    #[track_caller]
    pub fn call(&mut self, request: &Request) -> Response {
        self.try_call(request).unwrap()
    }

    /// Calls until no election is in the way. A send may then be stored more than once.
    #[track_caller]
    pub fn insist(&mut self, request: &Request) -> Response {
        wait_for("a response other than 1 or 14", || {
            Some(self.call(request)).filter(|response| !response.asks_for_retry())
        })
    }

    /// The next request that the server sends.
    #[track_caller]
    pub fn notice(&mut self) -> Response {
        self.claim(Response::is_notice).unwrap()
    }

    /// Answers the server's request with success.
    #[track_caller]
    pub fn accept(&mut self, notice: &Response) {
        let header = json!({"code": 0, "opaque": notice.header["opaque"], "flag": RESPONSE_FLAG});
        self.socket
            .write_all(&frame(0, header.to_string().as_bytes(), &[]))
            .unwrap();
    }

    /// Reads until the server closes the connection.
    #[track_caller]
    pub fn wait_for_close(&mut self) {
        if let Err(error) = io::copy(&mut self.socket, &mut io::sink()) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
    }

    fn claim(&mut self, wanted: impl Fn(&Response) -> bool) -> io::Result<Response> {
        loop {
            if let Some(index) = self.unclaimed.iter().position(&wanted) {
                return Ok(self.unclaimed.remove(index));
            }
            let mut length = [0; 4];
            self.socket.read_exact(&mut length)?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            self.socket.read_exact(&mut frame)?;
            self.unclaimed.push(Response::decode(&frame));
        }
    }
}
