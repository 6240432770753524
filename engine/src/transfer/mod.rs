//! Moves rows between ranks: pack into a mailbox, signal, wait, unpack.
//!
//! Peers see only mailboxes, never a program's arrays. [`lane`] has the protocol and its argument,
//! [`handshake`] chooses each link's path, and [`exchange`] drives the kernels.

mod direct;
mod exchange;
mod handshake;
mod lane;
mod path;
mod posted;
mod statistics;

use std::collections::BTreeMap;

pub(crate) use self::exchange::{Cargo, Exchange, Flow, Lists, Route, Rows, pack_locally};
pub use self::path::{LinkReport, Path, Transfer};
pub(crate) use self::statistics::{Account, Meter};
pub use self::statistics::{OperationStatistics, PhaseTimes, Recording, Statistics};
use crate::{Device, World};

/// The most bytes that one copy or MPI message carries, unless the program says otherwise.
pub(crate) const DEFAULT_CHUNK_BYTES: usize = 2 << 20;
/// MPI counts have 32 bits.
pub(crate) const MAX_CHUNK_BYTES: usize = 1 << 30;

/// What all the lanes of one communicator share.
pub(crate) struct Transport {
    pub world: World,
    pub device: Device,
    pub wanted: Transfer,
    pub chunk_bytes: usize,
    /// Splits each node into pretended ones.
    pub ranks_per_node: Option<usize>,
    /// The path last chosen for each peer.
    pub reports: BTreeMap<usize, LinkReport>,
    pub meter: Meter,
}
