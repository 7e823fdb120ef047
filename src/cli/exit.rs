//! Exit codes, by which a script can tell one kind of failure from another.

use crate::protocol::Refusal;
use crate::protocol::codes::response;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    /// As the argument parser has it.
    Usage = 2,
    NotFound = 3,
    Unavailable = 4,
    Denied = 5,
    Damaged = 6,
}

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
struct Coded {
    exit: Exit,
    text: String,
}

impl Exit {
    pub fn because(self, cause: impl ToString) -> anyhow::Error {
        let (exit, text) = (self, cause.to_string());
        Coded { exit, text }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        if let Some(coded) = error.downcast_ref::<Coded>() {
            return coded.exit;
        }
        match error.downcast_ref::<Refusal>().map(|refusal| refusal.code) {
            Some(response::NO_PERMISSION) => Self::Denied,
            Some(
                response::TOPIC_NOT_EXIST
                | response::SUBSCRIPTION_GROUP_NOT_EXIST
                | response::QUERY_NOT_FOUND,
            ) => Self::NotFound,
            _ => Self::Failed,
        }
    }

    /// For an error from reading a store or a backup.
    pub fn of_file(error: &std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::NotFound => Self::NotFound,
            std::io::ErrorKind::InvalidData => Self::Damaged,
            _ => Self::Failed,
        }
    }
}
