//! The CPU as a device: all work runs at once, on the calling thread.

use std::alloc::Layout;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::Arc;

use halocline_kernels::Ptx;

use super::backend::{ALIGNMENT, Backend, Handle, Job, Marker, Place, Uuid};
use crate::error::panic_message;
use crate::{Error, Result};

pub(super) struct Cpu;

impl Marker for Cpu {
    fn is_reached(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait_on_host(&self) -> Result<()> {
        Ok(())
    }

    fn export(&self) -> Result<Handle> {
        not_shareable()
    }
}

impl Backend for Cpu {
    fn name(&self) -> String {
        "CPU".into()
    }

    fn uuid(&self) -> Uuid {
        Uuid::CPU
    }

    fn urgent_stream(&self) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(Self))
    }

    fn allocate(&self, bytes: usize, _: Place) -> Result<NonNull<u8>> {
        let layout = Layout::from_size_align(bytes, ALIGNMENT).ok().filter(|_| bytes > 0);
        // SAFETY: the layout is not empty.
        let address =
            layout.and_then(|layout| NonNull::new(unsafe { std::alloc::alloc_zeroed(layout) }));
        address.ok_or(Error::OutOfMemory { bytes, kind: "host" })
    }

    unsafe fn free(&self, address: NonNull<u8>, bytes: usize, _: Place) {
        // SAFETY: `allocate` made the memory with this layout.
        unsafe {
            std::alloc::dealloc(
                address.as_ptr(),
                Layout::from_size_align_unchecked(bytes, ALIGNMENT),
            )
        }
    }

    unsafe fn copy(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from, bytes) };
        Ok(())
    }

    unsafe fn zero(&self, address: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { address.write_bytes(0, bytes) };
        Ok(())
    }

    fn load(&self, _: Ptx) {}

    unsafe fn launch(&self, job: &Job) -> Result<()> {
        // Kernels hold only plain data, which a panic cannot leave invalid.
        catch_unwind(AssertUnwindSafe(job.run_on_host)).map_err(|panic| Error::KernelPanicked {
            kernel: job.name,
            message: panic_message(&*panic),
        })
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn marker(&self, _: bool) -> Result<Arc<dyn Marker>> {
        Ok(Arc::new(Self))
    }

    fn record(&self, _: &dyn Marker) -> Result<()> {
        Ok(())
    }

    fn wait(&self, marker: &dyn Marker) -> Result<()> {
        marker.wait_on_host()
    }

    fn reach(&self, other: Uuid) -> Result<()> {
        if other != Uuid::CPU {
            let reason = "one rank runs on a CPU and the other on a GPU".into();
            return Err(Error::Unsupported { what: "peer access", reason });
        }
        Ok(())
    }

    unsafe fn export(&self, _: NonNull<u8>) -> Result<Handle> {
        not_shareable()
    }

    unsafe fn import(&self, _: Handle) -> Result<NonNull<u8>> {
        not_shareable()
    }

    unsafe fn import_marker(&self, _: Handle) -> Result<Arc<dyn Marker>> {
        not_shareable()
    }
}

fn not_shareable<T>() -> Result<T> {
    Err(Error::Unsupported { what: "CUDA IPC", reason: "the device is a CPU".into() })
}
