//! The nodes of a group, as one of them last heard of the others.

use super::Health;

#[derive(Clone, Debug)]
pub struct Replica {
    /// Unique in the group.
    pub name: String,
    pub is_own: bool,
    pub answers: bool,
    pub leads: bool,
    pub is_learner: bool,
    /// How much more of the log it had than this node at the same moment, if that is known.
    pub ahead_bytes: Option<i64>,
    pub health: Option<Health>,
}

impl Replica {
    pub(super) fn own(name: impl Into<String>, leads: bool, health: Option<Health>) -> Self {
        Self {
            is_own: true,
            answers: true,
            leads,
            ahead_bytes: Some(0),
            health,
            ..Self::silent(name)
        }
    }

    pub(super) fn silent(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            is_own: false,
            answers: false,
            leads: false,
            is_learner: false,
            ahead_bytes: None,
            health: None,
        }
    }

    /// How far it is behind the furthest of its `group`.
    pub fn lag_bytes(&self, group: &[Self]) -> Option<u64> {
        let front = group.iter().filter_map(|it| it.ahead_bytes).max()?;
        Some(front.abs_diff(self.ahead_bytes?))
    }
}
