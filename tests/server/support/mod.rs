//! A server process of a test's own, and clients for it.

mod client;
pub mod frames;
#[cfg(feature = "cluster")]
#[allow(dead_code, reason = "the fault test and the benchmarks use the rest")]
pub mod nodes;
mod process;
mod raw;
mod scrape;
mod tool;

use std::time::{Duration, Instant};

pub use client::{Client, Resource, Response, assert_same_export, bodies, each};
pub use frames::PATIENCE;
pub use process::{Process, Server, serve, without_io_uring};
pub use raw::RawConnection;
pub use scrape::Scrape;
pub use tool::{Ran, command, files_in, finish, tolva};

/// Waits until `probe` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}
