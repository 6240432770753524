//! Failures on demand, so that tests can reach the code that handles them.

use std::sync::Arc;

use super::Device;
use crate::{Error, Result};

/// Something that a device is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// Allocate its own memory.
    Allocate,
    /// Allocate pinned host memory.
    AllocatePinned,
    /// Launch a kernel.
    Launch,
    /// Copy by other means than a kernel.
    Copy,
    /// Record an event.
    Record,
    /// Reach another rank's memory, by peer access or by opening an IPC handle.
    ReachPeer,
    /// Write a test pattern there. This one fails with no error, as a broken bus does.
    WritePeer,
}

pub(super) type Faults = Arc<dyn Fn(Request) -> bool + Send + Sync>;

impl Device {
    /// The same device, but each request for which `fails` says so is refused.
    #[cfg(feature = "faults")]
    #[doc(hidden)]
    pub fn with_faults(self, fails: impl Fn(Request) -> bool + Send + Sync + 'static) -> Self {
        Self { faults: Some(Arc::new(fails)), ..self }
    }

    pub(crate) fn admit(&self, request: Request) -> Result<()> {
        if self.faults.as_ref().is_some_and(|fails| fails(request)) {
            return Err(Error::Unsupported {
                what: "the device",
                reason: format!("a test refused {request:?}"),
            });
        }
        Ok(())
    }
}
