//! AMQP 0-9-1 as bytes. Nothing here does I/O, and no length is believed before its bytes have
//! come.

pub mod fields;
pub mod frame;
pub mod method;
pub mod properties;
