//! A backup, streamed as it is read.

use std::time::Duration;

use futures_util::stream;

use super::call::Call;
use super::input::Nothing;
use super::reply::{self, Reply};
use crate::model::error::Result;

/// A client that takes nothing for this long loses its backup, so that it cannot pin files for
/// ever.
const PATIENCE: Duration = Duration::from_secs(60);

/// A failure after the first byte breaks the connection, and leaves the archive without its end
/// mark.
pub async fn download(call: &Call<'_>) -> Result<Reply> {
    let Nothing {} = call.input()?;
    let chunks = stream::try_unfold(
        call.broker().start_backup(PATIENCE).await?,
        async |mut backup| Ok(backup.chunk_async().await?.map(|chunk| (chunk, backup))),
    );
    Ok(reply::streamed("application/octet-stream", chunks))
}
