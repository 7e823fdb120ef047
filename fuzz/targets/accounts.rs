//! `plain_acl.yml`, with its permissions and address patterns.

use super::{Target, texts};
use crate::access::file;

/// A refusal is one line, fit for a log.
pub const ACCOUNTS: Target = Target {
    name: "accounts",
    run: |input| {
        let parsed = file::parse(&String::from_utf8_lossy(input));
        if let Err(cause) = &parsed {
            assert!(!cause.contains('\n'), "{cause:?}");
        }
        parsed.is_ok()
    },
    seeds: || {
        texts(&["\
globalWhiteRemoteAddresses: ['10.0.*.*', '10.1.0.1-9', '10.2.0.{1,2}', 'fd00::/8']
accounts:
  - accessKey: operator
    secretKey: 12345678
    whiteRemoteAddress: 127.0.0.1
    admin: true
    defaultTopicPerm: DENY
    topicPerms: [orders=PUB|SUB]
    groupPerms:
      - workers=SUB
"])
    },
};
