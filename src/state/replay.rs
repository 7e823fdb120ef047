//! Applying a log to a state that has no store around it, for the tools that check and show one.

use std::io;

use super::{Image, Outcome};
use crate::codec::{self, invalid_data};
use crate::store::log::{Frame, Kind};

impl Image {
    /// Applies the entry that comes next, and returns an outcome for each of its operations.
    pub fn replay(&mut self, frame: &Frame) -> io::Result<Vec<Outcome>> {
        let (index, position) = (frame.id.index, frame.position);
        let failed = |cause: io::Error| {
            invalid_data(format!(
                "cannot apply entry {index} at position {position}: {cause}"
            ))
        };
        if (index, position) != (self.end.next_index(), self.end.position) {
            let end = self.end.position;
            return Err(failed(invalid_data(format!("the state ends at {end}"))));
        }
        let outcomes = match frame.payload.kind {
            Kind::Blank => Vec::new(),
            Kind::Membership => {
                let members = codec::decode(frame.payload.bytes()).map_err(failed)?;
                self.members = Some((frame.id, members));
                Vec::new()
            }
            Kind::Data => self.state.apply(frame).map_err(failed)?.outcomes,
        };
        self.end = frame.end();
        Ok(outcomes)
    }
}
