//! The engine's own kernels. They are public only so that the `halocline` crate can launch them,
//! and may change in any release.
#![allow(missing_docs)]

pub mod batch;
pub mod exchange;
pub mod ghosts;
pub mod ownership;
pub mod pme;
pub mod rows;
pub mod scan;
pub mod skin;
pub mod slots;
pub mod sort;
pub mod sum;
mod unroll;
