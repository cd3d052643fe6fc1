//! The file that makes a data directory that of a cluster's node.

use serde::{Deserialize, Serialize};

use super::dir::Dir;
use super::disk::Open;
use super::frame::{FrameBuffer, FrameKind};
use super::log::{LogReader, LogWriter};
use super::names::FileName;
use crate::model::cluster::{ClusterId, NodeId};
use crate::model::error::Result;

pub const MAX_STRIPES: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeFile {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub stripes: u32,
    /// Tells the cluster's key from another, and does not reveal it.
    pub key_fingerprint: u64,
    /// Whether the cluster began with this directory.
    pub is_founder: bool,
    /// Its address. The founder has none until it first serves.
    pub peer: Option<String>,
    /// Another node has seen it write more than the directory has.
    pub is_outdated: bool,
}

impl NodeFile {
    pub async fn read(dir: &Dir) -> Result<Self> {
        let file = dir.salted(0).open(FileName::Node, Open::Read).await?;
        let mut reader = LogReader::new(&file, 0, file.length().await?);
        let frame = reader.expect().await?;
        let node: Self = serde_json::from_slice(frame.payload).map_err(|it| file.damaged(0, it))?;
        match node.stripes {
            1..=MAX_STRIPES => Ok(node),
            _ => Err(file.damaged(0, "the number of stripes is out of range")),
        }
    }

    /// Replaces the file, whole or not at all.
    pub async fn write(&self, dir: &Dir) -> Result<()> {
        let file = dir.salted(0).open(FileName::NewNode, Open::Create).await?;
        let mut frame = FrameBuffer::default();
        serde_json::to_writer(frame.out(), self).expect("it is plain data");
        let mut log = LogWriter::new(file, 0);
        log.write(FrameKind::Data, &mut frame).await?;
        log.sync().await?;
        dir.rename(FileName::NewNode, FileName::Node).await?;
        dir.sync_names().await
    }
}
