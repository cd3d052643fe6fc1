//! `tolva relay` between a real PostgreSQL and a real broker. Run it with
//! `tests/interop/run postgres`.

mod access;
mod certificates;
mod connecting;
mod crashes;
mod encodings;
mod outages;
mod poolers;
mod refusals;
mod rig;
mod rows;
#[allow(dead_code, unused_imports, reason = "the server's tests use the rest")]
#[path = "../../server/support/mod.rs"]
mod support;
