//! The ranks of a simulation, and the host messages between them.
//!
//! Every rank makes the same collective calls in the same order, and numbers them. A message carries
//! its call's number, operation and digest. So messages need no tags, several calls can be under way
//! at once, and ranks that call different things find out from the first message between them.
//!
//! No wait can hang. A rank that stops, for whatever reason, leaves its [`Ending`] for those that
//! wait for it; they stop in turn, and pass the first cause on. All else ends at the deadline.

mod agreement;
mod collectives;
mod loans;
mod message;
#[cfg(feature = "mpi")]
mod mpi;
mod threads;
mod wire;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytemuck::Pod;

pub(crate) use self::loans::Borrowed;
use self::loans::Loans;
pub(crate) use self::message::{Call, Operation, Payload};
use self::message::{Ending, Message};
pub use self::threads::{RankResult, threads};
use self::wire::Wire;
pub(crate) use self::wire::{Direction, Parcel, Site};
use crate::error::with_sources;
use crate::{Device, Error, Event, Result};

/// Queues start with room for two exchanges with 26 neighbours, so that those allocate nothing.
const QUEUE_ROOM: usize = 128;

/// One rank's connection to all the others. Get it from [`threads`], or with the
/// `mpi` feature from `World::from_mpi`.
///
/// A *collective* call, here or on a [`Communicator`](crate::Communicator), must be made by every
/// rank in the same order. Clones share that order. A world stays on its rank's thread.
#[derive(Clone)]
pub struct World {
    rank: usize,
    size: usize,
    site: Site,
    state: Rc<RefCell<State>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Message(usize),
    /// Bytes on their way to or from a rank, which arrive even if it has finished.
    Delivery(usize),
    OwnDevice,
}

struct State {
    rank: usize,
    wire: Box<dyn Wire>,
    calls: u64,
    messages_sent: u64,
    deadline: Duration,
    /// Why no more calls can be made.
    failure: Option<String>,
    /// Messages that nothing has asked for yet.
    arrived: VecDeque<Message>,
    /// Parcels that wait for the device to fill them.
    gated: Vec<(Parcel, Event)>,
    loans: Loans,
}

impl World {
    fn new(rank: usize, size: usize, site: Site, wire: Box<dyn Wire>) -> Self {
        let state = State {
            rank,
            wire,
            calls: 0,
            messages_sent: 0,
            deadline: Duration::from_secs(30 * 60),
            failure: None,
            arrived: VecDeque::with_capacity(QUEUE_ROOM),
            gated: Vec::with_capacity(QUEUE_ROOM),
            loans: Loans::default(),
        };
        Self { rank, size, site, state: Rc::new(RefCell::new(state)) }
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This rank's usual GPU: its number within its node, modulo the visible GPUs. That also suits
    /// a job in which each rank sees only one.
    pub fn gpu(&self) -> Result<Device> {
        Device::cuda(self.site.rank_in_node % Device::cuda_count()?.max(1))
    }

    pub(crate) fn site(&self) -> Site {
        self.site
    }

    /// Sets how long this rank waits for another before it gives [`Error::Deadline`]. The default
    /// is 30 minutes, which leaves a peer time to write a checkpoint.
    pub fn set_deadline(&self, deadline: Duration) {
        self.state.borrow_mut().deadline = deadline;
    }

    /// The host messages that this rank has sent, of every kind.
    pub fn messages_sent(&self) -> u64 {
        self.state.borrow().messages_sent
    }

    /// Numbers a new collective call. `arguments` must be equal on all ranks.
    pub(crate) fn begin(&self, operation: Operation, arguments: impl Hash) -> Call {
        let mut hasher = DefaultHasher::new();
        arguments.hash(&mut hasher);
        let mut state = self.state.borrow_mut();
        state.calls += 1;
        Call::new(state.calls, operation, hasher.finish())
    }

    /// Begins a call, and [guards](Self::guard) this rank's part of it.
    pub(crate) fn collective<T>(
        &self,
        operation: Operation,
        arguments: impl Hash,
        part: impl FnOnce(Call) -> Result<T>,
    ) -> Result<T> {
        self.guard(|| {
            let call = self.begin(operation, arguments);
            let result = part(call)?;
            // Peers must not have to wait until the program calls the engine again.
            while let Some(peer) = { self.state.borrow().wire.unsent() } {
                self.wait(call, Awaited::Delivery(peer), |state| {
                    Ok((state.wire.unsent() != Some(peer)).then_some(()))
                })?;
            }
            Ok(result)
        })
    }

    /// Runs work that other ranks count on. If it fails, they can never be in step with this one
    /// again, so the world ends.
    pub(crate) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(cause) = &self.state.borrow().failure {
            return Err(Error::Unusable { cause: cause.clone() });
        }
        work().inspect_err(|error| {
            let mut state = self.state.borrow_mut();
            let (rank, cause) = match error {
                Error::RankFailed { rank, cause } => (*rank, cause.clone()),
                other => (self.rank, with_sources(other)),
            };
            if state.failure.is_none() {
                state.failure = Some(format!("rank {rank} failed: {cause}"));
                state.wire.end(Ending::Failed { rank, cause });
            }
        })
    }

    /// Never waits.
    pub(crate) fn send_payload(&self, call: Call, to: usize, payload: Payload) -> Result<()> {
        let mut state = self.state.borrow_mut();
        state.messages_sent += 1;
        state.wire.send(to, call, payload)
    }

    pub(crate) fn send<T: Pod>(&self, call: Call, to: usize, values: &[T]) -> Result<()> {
        self.send_payload(call, to, Payload::Bytes(bytemuck::cast_slice(values).to_vec()))
    }

    /// The next message that a rank sent in this call.
    fn receive_payload(&self, call: Call, from: usize) -> Result<Payload> {
        self.wait(call, Awaited::Message(from), |state| {
            let is_next = |message: &Message| message.from == from && message.call == call;
            let index = state.arrived.iter().position(is_next);
            Ok(index.and_then(|index| state.arrived.remove(index)).map(|message| message.payload))
        })
    }

    pub(crate) fn receive<T: Pod>(&self, call: Call, from: usize) -> Result<Vec<T>> {
        match self.receive_payload(call, from)? {
            Payload::Bytes(bytes) if bytes.len().is_multiple_of(size_of::<T>()) => {
                Ok(bytemuck::pod_collect_to_vec(&bytes))
            }
            _ => Err(mismatch(call, from, call)),
        }
    }

    pub(crate) fn receive_object<T: Clone + 'static>(&self, call: Call, from: usize) -> Result<T> {
        match self.receive_payload(call, from)? {
            Payload::Object(object) => object.downcast_ref().cloned(),
            Payload::Bytes(_) => None,
        }
        .ok_or_else(|| mismatch(call, from, call))
    }

    pub(crate) fn receive_one<T: Pod>(&self, call: Call, from: usize) -> Result<T> {
        match self.receive(call, from)?[..] {
            [value] => Ok(value),
            _ => Err(mismatch(call, from, call)),
        }
    }

    /// Starts to send or receive a parcel: now, or during any wait once `gate` is reached. The gates
    /// of one call must be reached in the order of their posting.
    ///
    /// # Safety
    /// Nothing else uses the range of a receive until it is complete, and nothing writes that of a
    /// send from its gate until the peer has received it. Between threads it is host memory.
    pub(crate) unsafe fn post(&self, parcel: Parcel, gate: Option<&Event>) -> Result<()> {
        let mut state = self.state.borrow_mut();
        state.messages_sent += u64::from(parcel.direction == Direction::Send);
        match gate {
            Some(gate) => state.gated.push((parcel, gate.clone())),
            // SAFETY: the caller's promise.
            None => unsafe { state.wire.start(parcel) }?,
        }
        Ok(())
    }

    /// Waits until the parcels of one call and peer that pass a test are complete.
    pub(crate) fn complete(
        &self,
        call: Call,
        peer: usize,
        test: impl Fn(&Parcel) -> bool,
    ) -> Result<()> {
        let is_awaited =
            |parcel: &Parcel| parcel.call == call && parcel.peer == peer && test(parcel);
        self.wait(call, Awaited::OwnDevice, |state| {
            Ok((!state.gated.iter().any(|(parcel, _)| is_awaited(parcel))).then_some(()))
        })?;
        self.wait(call, Awaited::Delivery(peer), |state| {
            Ok((!state.wire.is_moving(&is_awaited)).then_some(()))
        })
    }

    /// Waits for this rank's own device, and keeps messages moving meanwhile.
    pub(crate) fn await_event(&self, call: Call, event: &Event) -> Result<()> {
        self.wait(call, Awaited::OwnDevice, |_| Ok(event.is_reached()?.then_some(())))
    }

    /// Moves messages and parcels along, without waiting.
    pub(crate) fn progress(&self) -> Result<()> {
        self.state.borrow_mut().progress()
    }

    /// The one loop in which a rank waits.
    fn wait<T>(
        &self,
        call: Call,
        awaited: Awaited,
        mut outcome: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        let state = &mut *self.state.borrow_mut();
        if let Some(value) = outcome(state)? {
            return Ok(value);
        }
        let (start, operation) = (Instant::now(), call.name());
        let rank = match awaited {
            Awaited::Message(rank) | Awaited::Delivery(rank) => rank,
            Awaited::OwnDevice => self.rank,
        };
        loop {
            state.progress()?;
            if let Some(value) = outcome(state)? {
                return Ok(value);
            }
            let differs =
                |message: &&Message| message.call.number == call.number && message.call != call;
            if let Some(message) = state.arrived.iter().find(differs) {
                return Err(mismatch(call, message.from, message.call));
            }
            match (state.wire.ending(rank), awaited) {
                (Some(Ending::Failed { rank, cause }), _) => {
                    return Err(Error::RankFailed { rank, cause });
                }
                (Some(Ending::Finished), Awaited::Message(_)) => {
                    return Err(Error::RankEnded { rank, operation });
                }
                _ => {}
            }
            let waited = start.elapsed();
            if waited > state.deadline {
                return Err(Error::Deadline { rank, operation, deadline: state.deadline });
            }
            state.wire.rest(waited, awaited == Awaited::OwnDevice || !state.gated.is_empty());
        }
    }
}

impl State {
    fn progress(&mut self) -> Result<()> {
        // Asking the driver is slow, so each call stops at its first closed gate.
        let (mut index, mut closed_call, mut open_gate) = (0, None, None::<Event>);
        while let Some((parcel, gate)) = self.gated.get(index) {
            let is_open = closed_call != Some(parcel.call)
                && (open_gate.as_ref().is_some_and(|open| open.is(gate)) || gate.is_reached()?);
            if is_open {
                let (parcel, gate) = self.gated.remove(index);
                open_gate = Some(gate);
                // SAFETY: the promise of whoever posted it.
                unsafe { self.wire.start(parcel) }?;
            } else {
                closed_call = Some(parcel.call);
                index += 1;
            }
        }
        self.wire.poll(&mut self.arrived)?;
        self.loans.settle(&mut self.arrived);
        self.wire.advance()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if !self.gated.is_empty() || self.wire.is_moving(&|_| true) {
            self.wire.end(Ending::Failed {
                rank: self.rank,
                cause: "it ended with an exchange in flight".into(),
            });
        }
        self.wire.close(&mut self.arrived, self.deadline);
        self.loans.settle(&mut self.arrived);
    }
}

fn mismatch(ours: Call, rank: usize, theirs: Call) -> Error {
    Error::CallMismatch { rank, ours: ours.name(), theirs: theirs.name() }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "World(rank {} of {})", self.rank, self.size)
    }
}
