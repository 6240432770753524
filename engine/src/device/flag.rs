//! One bit that kernels raise for the host.

use halocline_kernels::AtomicView;

use super::{Buffer, Device};
use crate::Result;

pub(crate) struct Flag(Buffer<u32>);

impl Flag {
    pub fn new(device: &Device) -> Result<Self> {
        Buffer::new(device, 1).map(Self)
    }

    pub fn view(&mut self) -> AtomicView<'_, u32> {
        self.0.view_mut().atomic()
    }

    /// Waits for the device, and lowers the flag if it was raised.
    pub fn take(&mut self) -> Result<bool> {
        let is_raised = self.0.read_one(0)? != 0;
        if is_raised {
            self.0.zero()?;
        }
        Ok(is_raised)
    }
}
