//! Encodes and decodes Kafka's protocol. Nothing here does I/O, and nothing is allocated for a
//! length or a count before its bytes have arrived.

pub mod compression;
pub mod fields;
pub mod records;
pub mod request;
