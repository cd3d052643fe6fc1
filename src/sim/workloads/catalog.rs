//! Creates and deletes queues that nothing else uses. A confirmed change must survive a crash.

use std::collections::BTreeMap;

use crate::sim::client::Client;
use crate::{Message, QueueConfig, Result};

#[derive(Clone, Default)]
pub struct CatalogHistory {
    /// Whether each queue exists. A queue is left out while a change to it is unconfirmed.
    exists: BTreeMap<String, bool>,
    changes: u64,
}

impl CatalogHistory {
    pub fn end_with_backup(&mut self, later: &Self) {
        if self.changes != later.changes {
            self.exists.clear();
        }
    }

    fn begin_change(&mut self, name: &str) {
        self.exists.remove(name);
        self.changes += 1;
    }
}

pub async fn create_or_delete_queue(client: &Client) -> Result<()> {
    client.sim.sleep_up_to(100_000).await;
    let name = format!("scratch-{}", client.sim.pick(&[0, 1, 2]));
    client.history.borrow_mut().catalog.begin_change(&name);
    let confirm = |exists| {
        let catalog = &mut client.history.borrow_mut().catalog;
        catalog.exists.insert(name.clone(), exists);
    };
    let broker = &client.broker;
    if let Ok(queue) = broker.open_queue(&name) {
        queue.delete_async().await?;
        confirm(false);
        return Ok(());
    }
    let queue = broker.queue_async(&name, QueueConfig::default()).await?;
    confirm(true);
    let message = Message::new(vec![1; client.sim.pick(&[10, 30_000])]);
    queue.producer().publish_async(message).await.map(drop)
}

pub fn check(client: &Client) {
    for (name, exists) in &client.history.borrow().catalog.exists {
        assert_eq!(
            client.broker.open_queue(name).is_ok(),
            *exists,
            "a confirmed change to {name} was undone"
        );
    }
}
