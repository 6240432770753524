//! What the example programs share. All of it uses only the engine's public API.
#![forbid(unsafe_code)]

pub mod dynamics;
pub mod lattice;
pub mod launch;
pub mod source;
