//! What each route does, with the types of its input and output. The doc comments on those types
//! become the descriptions in the OpenAPI document.

pub mod backup;
pub mod caller;
pub mod cluster;
pub mod connections;
pub mod console;
pub mod consume;
pub mod consumers;
pub mod definitions;
pub mod exchanges;
pub mod export;
pub mod health;
pub mod inspect;
pub mod listeners;
pub mod manage;
pub mod message;
pub mod metrics;
pub mod policies;
pub mod preview;
pub mod publish;
pub mod schemas;
pub mod search;
pub mod settings;
pub mod tasks;
pub mod transactions;
