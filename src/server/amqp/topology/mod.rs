//! Queues, exchanges and bindings: how they are declared, and when they end by themselves.

pub(super) mod arguments;
pub(super) mod exchanges;
pub mod json;
pub(super) mod lifetimes;
pub(super) mod queues;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::broker::{Broker, Topic};
use crate::model::limits::DEFAULT_NAMESPACE_ALIAS;
use crate::server::context::ShardContext;

/// A namespace as one client sees it, be that a connection or a request of the management API.
pub struct VirtualHost {
    pub context: Rc<ShardContext>,
    /// Restricted to the user, in the namespace.
    pub broker: Broker,
    /// Marks the queues that are exclusive to the client.
    client_id: String,
    exclusive: RefCell<BTreeMap<String, Topic>>,
}

impl VirtualHost {
    pub fn new(context: &Rc<ShardContext>, broker: Broker) -> Self {
        Self {
            context: context.clone(),
            broker,
            client_id: super::generated_name(""),
            exclusive: RefCell::default(),
        }
    }

    pub fn name(&self) -> &str {
        vhost_name(self.broker.access().namespace())
    }

    /// The queues that end with the client.
    pub fn take_exclusive_queues(&self) -> Vec<Topic> {
        self.exclusive.take().into_values().collect()
    }
}

pub fn vhost_name(namespace: &str) -> &str {
    match namespace {
        "" => DEFAULT_NAMESPACE_ALIAS,
        _ => namespace,
    }
}
