//! Unpacking a backup into an empty directory, whole or not at all.
//!
//! The catalog is unpacked first, under a name that marks the restore as unfinished, and written
//! under its own name last. Until then no broker starts on the directory, and another restore may
//! clear it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use super::archive::{ArchiveReader, ArchiveRecord, Omission, Progress};
use super::catalog::{CatalogFile, Generation};
use super::dir::{Dir, Fault, File};
use super::disk::Open;
use super::frame::ALIGNMENT;
use super::names::FileName;
use super::salvage::Survey;
use crate::model::error::{Error, ErrorKind, Result};

/// Each byte is written and then checked, and both count in `progress`. Returns what the archive
/// says that it lacks. Any other damage fails the restore.
pub async fn restore(
    dir: &Dir,
    archive: impl Read,
    mut progress: impl FnMut(Progress),
) -> Result<Vec<Omission>> {
    let files = dir.list().await?;
    let is_unfinished =
        files.contains_key(&FileName::RestoredCatalog) && !files.contains_key(&FileName::Catalog);
    if !files.is_empty() && !is_unfinished {
        let message = "the directory already contains a broker's data; restore into an empty or a \
                       new directory";
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    let archive = ArchiveReader::open(archive)?;
    clear(dir).await?;
    let mut halfway = |before: u64, it: Progress| {
        let done_bytes = (it.total_bytes * before).saturating_add(it.done_bytes) / 2;
        progress(Progress { done_bytes, ..it });
    };
    let mut omitted = BTreeMap::new();
    let fill = async {
        omitted = unpack(dir, archive, |it| halfway(0, it)).await?;
        let survey =
            Survey::of_catalog(dir, FileName::RestoredCatalog, &mut |it| halfway(1, it)).await?;
        if let Some(Fault {
            file,
            position,
            what,
        }) = (survey.faults.iter()).find(|fault| !omitted.contains_key(&fault.file))
        {
            let file = file.finished();
            let message = format!(
                "the backup's {file} is damaged at byte {position}: {what}. Use another backup"
            );
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        dir.sync_names().await?;
        let catalog = survey.catalog();
        CatalogFile::rewrite(
            dir,
            catalog.records(),
            Generation {
                is_restored: true,
                ..catalog.generation
            },
        )
        .await
    };
    if let Err(error) = fill.await {
        // If this fails too, what is left is still marked as unfinished.
        clear(dir).await.ok();
        return Err(error);
    }
    dir.remove(FileName::RestoredCatalog).await?;
    dir.sync_names().await?;
    let omitted = omitted.into_iter();
    Ok(omitted
        .map(|(name, bytes)| Omission::of(name, bytes))
        .collect())
}

/// Deletes the catalog first, and last the file that marks the restore as unfinished.
async fn clear(dir: &Dir) -> Result<()> {
    dir.remove(FileName::Catalog).await?;
    dir.sync_names().await?;
    for name in dir
        .list()
        .await?
        .into_keys()
        .filter(|name| *name != FileName::RestoredCatalog)
    {
        dir.remove(name).await?;
    }
    dir.sync_names().await?;
    dir.remove(FileName::RestoredCatalog).await
}

/// Returns how many bytes the archive lacks of each segment that it does not have whole.
async fn unpack(
    dir: &Dir,
    mut archive: ArchiveReader<impl Read>,
    mut progress: impl FnMut(Progress),
) -> Result<BTreeMap<FileName, u64>> {
    dir.open(FileName::RestoredCatalog, Open::Create).await?;
    dir.sync_names().await?;
    let mut current = None::<File>;
    let mut names = BTreeSet::new();
    let mut omitted = BTreeMap::new();
    let mut padded = Vec::new();
    loop {
        let (record, reached) = archive.next()?;
        if let Some(finished) = current.take_if(|_| !matches!(record, ArchiveRecord::Data { .. })) {
            finished.sync().await?;
        }
        match record {
            ArchiveRecord::Begin { .. } => {}
            ArchiveRecord::File { name, .. } if !names.insert(name) => {
                return Err(Error::new(
                    ErrorKind::Damaged,
                    format!("the backup contains {name} twice. Use another backup"),
                ));
            }
            ArchiveRecord::File { name, length } => {
                let name = if name == FileName::Catalog {
                    FileName::RestoredCatalog
                } else {
                    name
                };
                let file = current.insert(dir.open(name, Open::Create).await?);
                if length > 0 {
                    file.allocate(length).await?;
                }
            }
            ArchiveRecord::Data { position, bytes } => {
                bytes.clone_into(&mut padded);
                padded.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
                current
                    .as_ref()
                    .expect("the reader has seen a file")
                    .write(position, &padded)
                    .await?;
            }
            ArchiveRecord::Omission { name, bytes } => drop(omitted.insert(name, bytes)),
            ArchiveRecord::End => return Ok(omitted),
        }
        progress(reached);
    }
}
