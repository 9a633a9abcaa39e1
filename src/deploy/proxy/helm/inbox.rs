//! Follows Helm through a release's objects, and keeps its write of each. It does no I/O.
//!
//! A first install writes every object, and so does server-side apply. Otherwise Helm takes the
//! objects in order, reads each, and sends no patch for one that has not changed.

use crate::bundle::ObjectId;

/// Helm reads an object to see that it exists, again to make its patch, and a third time only if
/// that patch is empty.
const READS_OF_AN_UNCHANGED_OBJECT: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Slot<Write> {
    Awaited,
    Received(Write),
    /// Helm has gone on without a write.
    Unchanged,
}

pub struct Inbox<Write> {
    slots: Vec<Slot<Write>>,
    awaited: usize,
    is_server_side: bool,
    /// The object that Helm has come to, and how often it has read it.
    reading: Option<(usize, u32)>,
}

impl<Write> Inbox<Write> {
    pub fn new(objects: usize, is_server_side: bool) -> Self {
        Self {
            slots: (0..objects).map(|_| Slot::Awaited).collect(),
            awaited: objects,
            is_server_side,
            reading: None,
        }
    }

    /// A hook has no slot, and counts as unchanged.
    pub fn slot(&self, object: ObjectId) -> &Slot<Write> {
        self.slots.get(object.0).unwrap_or(&Slot::Unchanged)
    }

    pub fn is_awaited(&self, object: ObjectId) -> bool {
        matches!(self.slot(object), Slot::Awaited)
    }

    /// Whether Helm's earlier hooks are over.
    pub fn has_begun(&self) -> bool {
        self.awaited < self.slots.len()
    }

    pub fn is_complete(&self) -> bool {
        self.awaited == 0
    }

    pub fn receive(&mut self, object: ObjectId, write: Write) {
        self.fill(object.0, Slot::Received(write));
    }

    /// A read out of turn is of a hook with the same name, or of an object that is given twice.
    pub fn note_read(&mut self, ObjectId(read): ObjectId) {
        let count = match self.reading {
            _ if self.is_server_side => return,
            None if read == 0 => 1,
            Some((current, count)) if read == current => count + 1,
            Some((current, _)) if read == current + 1 => {
                self.fill(current, Slot::Unchanged);
                1
            }
            _ => return,
        };
        self.reading = Some((read, count));
        if read + 1 == self.slots.len() && count == READS_OF_AN_UNCHANGED_OBJECT {
            self.fill(read, Slot::Unchanged);
        }
    }

    /// Helm has gone on to something else, so no more writes will come.
    pub fn close(&mut self) {
        (0..self.slots.len()).for_each(|object| self.fill(object, Slot::Unchanged));
    }

    fn fill(&mut self, object: usize, content: Slot<Write>) {
        if let Some(slot @ Slot::Awaited) = self.slots.get_mut(object) {
            *slot = content;
            self.awaited -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_complete_with_helms_last_request_and_no_sooner() {
        for (is_server_side, requests, written) in [
            (false, "w1 w0 w2", "012"),
            (false, "r0 w0 r1 r1 r1 r2 r2 w2", "02"),
            (false, "r0 r0 w0 r1 w1 r2 r2 r2", "01"),
            (false, "r0 r0 r0 r1 r1 r1 r2 r2 r2", ""),
            // An earlier hook has the name of the last object.
            (false, "r2 r2 r2 r0 w0 r1 w1 r2 w2", "012"),
            // Helm moves the field managers first, and reads again after a conflict.
            (true, "r0 r0 w0 r1 r1 w1 r2 r2 r2 w2", "012"),
        ] {
            let mut inbox = Inbox::new(3, is_server_side);
            for request in requests.split(' ') {
                assert!(!inbox.is_complete(), "{requests}");
                let (verb, number) = request.split_at(1);
                let object = ObjectId(number.parse().unwrap());
                match verb {
                    "r" => inbox.note_read(object),
                    _ => inbox.receive(object, number),
                }
            }
            let received = (0..3).map(|object| match inbox.slot(ObjectId(object)) {
                Slot::Received(number) => *number,
                _ => "",
            });
            assert_eq!(received.collect::<String>(), written);
            assert!(inbox.is_complete(), "{requests}");
        }
    }
}
