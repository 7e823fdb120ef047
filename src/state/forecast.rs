//! The outcomes that entries will have, known before they are written and applied.

use std::io;

use super::{Machine, Outcome, State};
use crate::store::log::{Frame, Position};

/// A copy of the state that runs ahead. Apply is pure, so the real one will agree with it.
pub struct Forecast {
    state: State,
    pub end: Position,
}

impl Machine {
    pub fn forecast(&self) -> Forecast {
        let image = self.view();
        Forecast {
            state: image.state.clone(),
            end: image.end.position,
        }
    }
}

impl Forecast {
    /// `frame` holds data, and begins at `end`.
    pub fn advance(&mut self, frame: &Frame) -> io::Result<Vec<Outcome>> {
        let outcomes = self.state.apply(frame)?.outcomes;
        self.end = frame.end().position;
        Ok(outcomes)
    }
}
