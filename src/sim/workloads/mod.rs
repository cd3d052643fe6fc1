//! The clients that every seed runs. They use the public API, and check all that they see.

pub mod backups;
pub mod catalog;
pub mod consumers;
pub mod delays;
mod producers;
pub mod reading;
mod topics;
pub mod transactions;

use std::time::Duration;

use super::client::{Client, Phase};
use super::scenarios;
use crate::broker::transactions::producers::TOPIC as PRODUCERS_TOPIC;
use crate::limits::TRANSACTION_WINDOW_MS;
use crate::runtime::Host;
use crate::{ErrorKind, Result};

/// Creates whatever topics and groups are missing, and starts the load of one run.
pub async fn start(client: &Client) {
    catalog::check(client);
    topics::start(client).await;
    if client.phase() == Phase::Faults {
        client.spawn_loop(catalog::create_or_delete_queue);
        if client.has_backups {
            client.spawn_loop(backups::take_backup);
        }
        scenarios::start(client);
    }
    delays::start(client);
    transactions::start(client).await;
}

/// Waits until every group has settled everything, checks that nothing was lost, and deletes every
/// topic.
pub async fn drain(client: &Client) -> Result<()> {
    start(client).await;
    let slow_backup = client.broker.backup_async().await?;
    check_all(client).await?;
    client.allowed_errors.add(ErrorKind::NotFound);
    for topic in client.broker.topics("", usize::MAX) {
        topic.delete_async().await?;
    }
    // It would keep each transactional id for a week.
    if let Ok(topic) = client.broker.internal().open_topic(PRODUCERS_TOPIC) {
        topic.delete_async().await?;
    }
    client.stop_loops();
    let window = Duration::from_millis(TRANSACTION_WINDOW_MS);
    client.sim.sleep(window).await;
    backups::finish_or_abandon(client, slow_backup).await
}

/// The same, but it deletes nothing.
#[cfg(feature = "cluster")]
pub async fn verify(client: &Client) -> Result<()> {
    start(client).await;
    check_all(client).await
}

async fn check_all(client: &Client) -> Result<()> {
    topics::drain(client).await?;
    delays::verify(client).await?;
    transactions::verify(client).await?;
    scenarios::verify(client).await
}
