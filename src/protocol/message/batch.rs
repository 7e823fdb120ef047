//! The body of a batch send: items back to back, with no count.

use super::{Cursor, Malformed};

/// Each message adds an id to the reply, and the reply has to fit one frame.
pub const MAX_MESSAGES: usize = 16_384;

#[derive(Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: &'a str,
}

pub fn parse(body: &[u8]) -> Result<Vec<Item<'_>>, Malformed> {
    let mut rest = Cursor(body);
    let mut items = Vec::new();
    while !rest.0.is_empty() {
        if items.len() == MAX_MESSAGES {
            return Err(Malformed(format!(
                "the batch has more than {MAX_MESSAGES} messages"
            )));
        }
        let item = parse_item(&mut rest).map_err(|cause| {
            Malformed(format!(
                "message {} of the batch is malformed: {cause}",
                items.len() + 1
            ))
        })?;
        items.push(item);
    }
    if items.is_empty() {
        return Err(Malformed("the batch is empty".into()));
    }
    Ok(items)
}

fn parse_item<'a>(rest: &mut Cursor<'a>) -> Result<Item<'a>, Malformed> {
    let before = rest.0.len();
    let stated = rest.u32("size")? as usize;
    rest.bytes(8, "magic and CRC")?;
    let item = Item {
        flag: rest.i32("flag")?,
        body: rest.prefixed(4, "body")?,
        properties: rest.text(2, "property list")?,
    };
    match before - rest.0.len() {
        actual if actual == stated => Ok(item),
        actual => Err(Malformed(format!(
            "it states a size of {stated} bytes but has {actual}"
        ))),
    }
}
