//! RocketMQ's remoting protocol as data: frames, headers, codes and bodies. Nothing here does I/O.
//!
//! Readers take whatever the released Java, Go and C++ clients write. Writers keep to the one form
//! that all of them read: compact JSON, with every header field a string.

pub mod body;
pub mod codes;
mod command;
mod fields;
pub mod frame;
mod header;
pub mod json;
pub mod message;
pub mod perm;
mod refusal;
pub mod signature;
pub mod sql;
mod unsupported;

pub use command::{Command, Encoding, Language};
pub use fields::{FieldError, Fields};
pub use refusal::{Flaw, Refusal, clip};
pub use unsupported::unsupported;
