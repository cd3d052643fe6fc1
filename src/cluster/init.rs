//! Starts a new cluster with a directory that is empty, or a lone broker's.

use std::path::Path;

use super::key::ClusterKey;
use super::start::found;
use crate::blocking::block_on;
use crate::broker::BrokerBuilder;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;
use crate::storage::{FileName, MAX_STRIPES};

/// Returns whether it has written a new key to `key_file`.
///
/// The directory is first opened and closed as a lone broker's. That checks it, and migrates an
/// earlier format.
pub fn init(broker: BrokerBuilder, data_dir: &Path, key_file: &Path, stripes: u32) -> Result<bool> {
    limits::check_range(
        "the number of stripes",
        stripes.into(),
        1,
        MAX_STRIPES.into(),
    )?;
    if data_dir.join(FileName::Node.to_string()).exists() {
        let message = format!(
            "{} already belongs to a cluster; `tolva cluster init` is run once, on one node",
            data_dir.display()
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    if key_file.exists() {
        ClusterKey::read(key_file)?;
    }
    let broker = broker.data_dir(data_dir);
    broker.clone().open()?.close()?;
    let is_key_new = ClusterKey::create_if_missing(key_file)?;
    let key_fingerprint = ClusterKey::read(key_file)?.fingerprint();
    let (shared, _threads) = broker.start_shards()?;
    block_on(shared.run(0, async move |shard| {
        let dir = shard.dir().expect("it was given one");
        found(dir, stripes, key_fingerprint).await
    }))?;
    Ok(is_key_new)
}
