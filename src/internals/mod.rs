//! Doors into private code, for this repository's benchmarks and fuzz targets. None of it is a stable interface.

pub mod fuzz;
#[cfg(feature = "internals")]
pub mod steps;
