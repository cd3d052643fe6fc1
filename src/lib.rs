//! Tolva is a thread-per-core message broker for Linux. It provides work queues, pub/sub and
//! streams on one engine.
//!
//! ```
//! use tolva::{Broker, Message, QueueConfig};
//!
//! let broker = Broker::builder().open()?; // add `.data_dir("data")` to keep messages on disk
//! let jobs = broker.queue("jobs", QueueConfig::default())?;
//! jobs.producer().publish(Message::new("hello").ordering_key("user-7"))?;
//!
//! let delivery = jobs.consumer()?.recv()?;
//! assert_eq!(delivery.body(), b"hello");
//! delivery.ack()?;
//! # Ok::<(), tolva::Error>(())
//! ```
//!
//! Handles are `Send + Sync + Clone`. Opening and closing a broker block the calling thread. Every
//! other call that can wait has an `_async` form. The async forms work on any executor, and
//! cancelling them loses nothing.
//!
//! | Feature (all are on by default) | Adds |
//! |---|---|
//! | `engine` | the embedded broker |
//! | `server` | the broker's network front ends |
//! | `client` | the [`client`] of a server, which needs neither the engine nor io_uring |
//! | `schemas` | validation of message bodies against a topic's [`Schema`] |
//! | `tls` | TLS for the client, to connect to a `tolvas://` server |
//! | `cli` | the `tolva` binary |
//! | `cluster` | replication for the `tolva` binary: `tolva cluster` and `tolva serve --peer` |
//! | `relay` | `tolva relay`, the outbox relay for PostgreSQL |
//!
//! A program that is written against this API will keep working with later versions. This guarantee
//! does not cover items that are hidden from this documentation. It also does not cover the
//! `JsonSchema` implementations, which exist to generate the server's OpenAPI document.
#![cfg_attr(
    not(all(feature = "cli", feature = "cluster")),
    allow(
        dead_code,
        unused_macros,
        unused_imports,
        reason = "each feature uses a part of what they share"
    )
)]

mod model;

#[cfg(feature = "cli")]
#[doc(hidden)]
mod bench;
#[cfg(any(feature = "engine", feature = "client"))]
mod blocking;
#[cfg(feature = "engine")]
mod broker;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "cluster")]
mod cluster;
#[cfg(any(feature = "engine", feature = "client"))]
mod critical;
#[cfg(any(feature = "engine", feature = "client"))]
mod handle_methods;
#[cfg(any(feature = "internals", all(test, feature = "engine")))]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "engine")]
mod partition;
#[cfg(feature = "engine")]
mod records;
#[cfg(feature = "engine")]
mod router;
#[cfg(feature = "engine")]
mod runtime;
#[cfg(feature = "engine")]
mod schema;
#[cfg(any(feature = "cli", all(feature = "cluster", feature = "server")))]
mod secret_file;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "engine")]
mod shard;
#[cfg(all(test, feature = "engine"))]
mod sim;
#[cfg(feature = "engine")]
mod storage;
#[cfg(feature = "tls")]
mod text;
#[cfg(feature = "tls")]
mod tls;
#[cfg(any(feature = "client", feature = "server"))]
mod wire;
#[cfg(any(feature = "engine", feature = "client"))]
mod worker;

#[cfg(feature = "engine")]
pub use broker::{
    Backup, Broker, BrokerBuilder, Confirm, Consumer, CoreTuning, Delivery, Group, Producer, Queue,
    Topic, TransactionalProducer, restore,
};
#[cfg(feature = "engine")]
pub use broker::{Exchange, RoutedConfirm};
pub use model::config::{
    Backoff, DeadLetterExchange, DeadLetterTarget, DeliveryMode, Durability, GroupConfig, Order,
    Overflow, Position, QueueConfig, Retention, TopicConfig,
};
pub use model::error::{Error, ErrorKind, Result};
pub use model::exchange::{
    Binding, BindingTarget, ExchangeConfig, ExchangeKind, HeaderMatch, HeaderTest, Routed,
};
pub use model::header::{Header, HeaderValue};
pub use model::ids::MessageId;
pub use model::io::{IoBackend, IoChoice};
pub use model::limits;
pub use model::message::{IntoBody, Message};
pub use model::outcome::Confirmed;
pub use model::page::{Cursor, MessagePage, ReadPage};
pub use model::receipt::{LeaseOptions, Nack, Receipt};
pub use model::schema::{Compatibility, Schema, SchemaFormat, SchemaReference, SchemaVersion};
pub use model::selection::Selection;
pub use model::stats::{BrokerStats, MemoryStats, ShardStats};
pub use model::stats::{GroupOffsets, GroupStats, HotKey, PartitionOffsets, TopicStats};
pub use model::stored::{DeadLetter, Published, StoredMessage};
pub use model::transaction::{CheckBack, Transaction, TransactionState, TransactionStatus};
#[cfg(feature = "engine")]
pub use storage::{Omission, Progress};
#[cfg(any(feature = "engine", feature = "client"))]
pub use worker::{Failure, Job, Worker};

#[cfg(all(doctest, feature = "engine"))]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "client"))]
#[doc = include_str!("../docs/guides/client.md")]
struct ClientManual;

#[cfg(all(doctest, feature = "engine"))]
#[doc = include_str!("../docs/guides/transactions.md")]
struct TransactionsManual;
