//! AMQP 0-9-1 as bytes. Nothing here does I/O, and nothing is allocated for a length before
//! its bytes have come.

pub mod fields;
pub mod frame;
pub mod method;
pub mod properties;
