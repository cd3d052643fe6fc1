//! A backup, streamed as it is read.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use crate::broker::Backup;
use crate::model::error::Result;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;
use crate::server::admin::reply::Reply;

/// A backup is abandoned if its client reads nothing for this long, so that it cannot keep files
/// from being deleted forever.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A failure after the first byte breaks the connection, and leaves the archive without its end
/// mark.
pub async fn download(call: &Call<'_>) -> Result<Reply> {
    let NoInput {} = call.input()?;
    let chunks = stream::try_unfold(
        Backup::start(call.broker, READ_TIMEOUT).await?,
        async |mut backup| Ok(backup.chunk_async().await?.map(|chunk| (chunk, backup))),
    );
    Ok(Reply::Stream {
        media_type: "application/octet-stream",
        chunks: chunks.boxed_local(),
    })
}
