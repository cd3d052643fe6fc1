//! A backup, streamed as it is read.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use crate::broker::Backup;
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;
use crate::server::admin::reply::Reply;

/// A backup is abandoned if its client reads nothing for this long, so that it cannot keep files
/// from being deleted forever.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A failure after the first byte breaks the connection, and leaves the archive without its end
/// mark. An incomplete backup is sent whole, and then breaks the connection too: its status has
/// long been sent, and a client that ignores a trailer would take it for a complete one.
pub async fn download(call: &Call<'_>) -> Result<Reply> {
    let NoInput {} = call.input().await?;
    let backup = Backup::start(call.broker, READ_TIMEOUT).await?;
    let chunks = stream::try_unfold(Download::new(backup), Download::next);
    Ok(Reply::Stream {
        media_type: "application/octet-stream",
        chunks: chunks.boxed_local(),
    })
}

struct Download {
    backup: Backup,
    /// Each chunk has a clone, so the channel disconnects once all have been written.
    unwritten: flume::Sender<Infallible>,
    written: flume::Receiver<Infallible>,
}

struct Chunk {
    bytes: Bytes,
    _unwritten: flume::Sender<Infallible>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Download {
    fn new(backup: Backup) -> Self {
        let (unwritten, written) = flume::bounded(0);
        Self {
            backup,
            unwritten,
            written,
        }
    }

    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        if let Some(bytes) = self.backup.chunk_async().await? {
            let _unwritten = self.unwritten.clone();
            return Ok(Some((Bytes::from_owner(Chunk { bytes, _unwritten }), self)));
        }
        if self.backup.omissions().is_empty() {
            return Ok(None);
        }
        // An error discards whatever the connection has yet to write.
        drop(self.unwritten);
        self.written.recv_async().await.ok();
        Err(Error::new(ErrorKind::Damaged, "the backup is incomplete"))
    }
}
