//! Kafka's encoding: fields, requests and record batches. Nothing here does I/O.

pub mod batch;
pub mod fields;
pub mod record_writer;
pub mod request;
