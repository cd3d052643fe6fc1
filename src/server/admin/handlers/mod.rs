//! What each route does, with the types of its input and output. The doc comments on those types
//! become the descriptions in the OpenAPI document.

pub mod backup;
pub mod cluster;
pub mod console;
pub mod consume;
pub mod consumers;
pub mod exchanges;
pub mod health;
pub mod inspect;
pub mod listeners;
pub mod manage;
pub mod message;
pub mod metrics;
pub mod preview;
pub mod publish;
pub mod schemas;
pub mod settings;
pub mod transactions;
