//! Kafka's protocol as bytes. Nothing here does I/O, and no length or count is believed before its
//! bytes have come.

pub mod compression;
pub mod fields;
pub mod records;
pub mod request;
