//! The real binary, driven as its users drive it: over HTTP on loopback, with flags, and with
//! signals.

mod access;
mod amqp;
mod backup;
mod bench;
mod client;
mod clock;
#[cfg(feature = "cluster")]
mod cluster;
mod commands;
mod connections;
mod consumers;
mod containers;
mod crashes;
mod dead_letters;
mod deferred_acks;
mod delivery;
mod doctor;
mod errors;
mod exchanges;
mod fencing;
mod full_disk;
mod isolation;
mod kafka;
mod large_messages;
mod lifecycle;
mod limits;
mod metrics;
mod operating;
mod publishing;
mod reconnecting;
#[cfg(feature = "schemas")]
mod registry;
mod repair;
mod rude_clients;
#[cfg(feature = "schemas")]
mod schemas;
mod settings;
mod sqs;
mod start_up;
mod streams;
mod support;
mod tls;
mod transactions;
mod tuning;
mod worker;
