//! The permission bits of a topic.

/// A send may create a new topic with this one as its template.
pub const INHERIT: u32 = 1;
pub const WRITE: u32 = 2;
pub const READ: u32 = 4;
pub const READ_WRITE: u32 = READ | WRITE;
