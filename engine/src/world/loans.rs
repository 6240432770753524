//! Memory and events that another process has open, and that must thus outlive their owner's use.

use std::any::Any;
use std::collections::{HashMap, VecDeque};

use super::message::Message;
use super::{Call, Operation, Payload, World};

#[derive(Default)]
pub(super) struct Loans {
    made: u64,
    open: HashMap<u64, Box<dyn Any>>,
}

impl Loans {
    /// Drops what has been given back.
    pub fn settle(&mut self, arrived: &mut VecDeque<Message>) {
        if !self.open.is_empty() {
            arrived.retain(|message| {
                message
                    .call
                    .subject_of(Operation::GiveBack)
                    .and_then(|loan| self.open.remove(&loan))
                    .is_none()
            });
        }
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        // A peer may still write these.
        self.open.drain().for_each(std::mem::forget);
    }
}

impl World {
    /// Keeps something alive until a peer drops the [`Borrowed`] with the number that this returns.
    pub(crate) fn lend(&self, thing: impl Any) -> u64 {
        let loans = &mut self.state.borrow_mut().loans;
        loans.made += 1;
        loans.open.insert(loans.made, Box::new(thing));
        loans.made
    }
}

/// Tells a lender, when it is dropped, that this rank has closed what it lent.
pub(crate) struct Borrowed {
    pub world: World,
    pub lender: usize,
    pub loan: u64,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let call = Call::about(Operation::GiveBack, self.loan);
        if let Err(error) = self.world.send_payload(call, self.lender, Payload::Bytes(Vec::new())) {
            log::debug!("rank {} will leak a mailbox, since {error}", self.lender);
        }
    }
}
