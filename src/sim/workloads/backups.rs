//! Takes backups under load. [`crate::sim::restore`] restores one of them.

use std::rc::Rc;
use std::time::Duration;

use crate::runtime::Host;
use crate::sim::client::Client;
use crate::sim::history::History;
use crate::storage::ArchiveReader;
use crate::{Backup, Result};

/// A whole archive, and the history that it must agree with.
pub struct SavedBackup {
    pub archive: Rc<[u8]>,
    pub history: History,
    was_during_move: bool,
}

/// Saves the backup, unless the one that is saved was taken during a move and this one was not.
pub async fn take_backup(client: &Client) -> Result<()> {
    client.sim.sleep_up_to(300_000).await;
    let was_during_move = wait_for_move(client).await?;
    let mut history = client.history.borrow().clone();
    client.is_starting_backup.set(true);
    let backup = client.broker.backup_async().await;
    client.is_starting_backup.set(false);
    let mut backup = backup?;
    history.end_with_backup(&client.history.borrow());
    let mut archive = Vec::new();
    while let Some(chunk) = backup.chunk_async().await? {
        archive.extend(chunk);
        client.sim.sleep_up_to(20_000).await;
    }
    if !backup.omissions().is_empty() {
        assert!(
            client.may_have_bad_segments(),
            "a backup left out a good segment"
        );
        client.sim.record("an incomplete backup");
        return Ok(());
    }
    if was_during_move {
        client.sim.record("a backup during a move");
    }
    let mut saved = client.saved_backup.borrow_mut();
    if was_during_move || saved.as_ref().is_none_or(|saved| !saved.was_during_move) {
        *saved = Some(SavedBackup {
            archive: archive.into(),
            history,
            was_during_move,
        });
    }
    Ok(())
}

/// Waits briefly for a message that is moving to or from a dead-letter queue. Returns whether there
/// is one.
async fn wait_for_move(client: &Client) -> Result<bool> {
    let topics = client.broker.topics("topic", usize::MAX);
    let groups = topics.iter().flat_map(|topic| topic.groups());
    for group in groups.cycle().take(20) {
        if group.stats_async().await?.moving > 0 {
            return Ok(true);
        }
        client.sim.sleep_up_to(2000).await;
    }
    Ok(false)
}

/// Ends a backup whose topics have all been deleted since it began. The caller checks that their
/// files are then removed.
pub async fn finish_or_abandon(client: &Client, mut backup: Backup) -> Result<()> {
    client.sim.sleep(Duration::from_secs(2)).await;
    let holds_segments = client.disk.has_file(".segment");
    let abandons = client.sim.one_in(2);
    if holds_segments {
        client.sim.record(if abandons {
            "an abandoned backup"
        } else {
            "a backup that outlived its segments"
        });
    }
    if abandons {
        return Ok(());
    }
    let mut archive = Vec::new();
    while let Some(chunk) = backup.chunk_async().await? {
        archive.extend(chunk);
    }
    assert_eq!(ArchiveReader::open(&archive[..])?.verify(drop)?, []);
    Ok(())
}
