//! `tolva backup`, which saves a running server to a file, and `tolva restore`, which turns that
//! file into a data directory.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::HumanBytes;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::broker::restore_with_omissions;
use crate::cli::config::settings::DataDir;
use crate::cli::output::{exit, note, progress};
use crate::cli::remote::Remote;
use crate::cli::{cannot, print};
use crate::runtime::{DirAccess, PlainDisk};
use crate::storage::ArchiveReader;
use crate::storage::Catalog;
use crate::{Error, ErrorKind, Omission, Result};

const BUFFER_BYTES: usize = 256 << 10;
const BACKUP_FIX: &str = "keep your earlier backups, and check the server's log";
const RESTORE_FIX: &str = "copy undamaged versions of these segments into the directory, or run \
                           `tolva repair`";

/// Back up a running broker to a file.
///
/// The backup is a consistent snapshot of the broker's topics, messages and acks. If the broker
/// cannot read some segments, the command saves everything else and exits with code 9.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  tolva backup broker.backup")]
pub struct Backup {
    #[command(flatten)]
    remote: Remote,

    /// The file to write, or - for standard output. An incomplete backup never replaces an existing
    /// file, and is saved as FILE.incomplete instead
    file: PathBuf,
}

/// Restore a backup into a data directory.
///
/// If parts of some segments are missing from the backup, the command restores everything else and
/// exits with code 9.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  tolva restore broker.backup --data-dir /var/lib/tolva")]
pub struct Restore {
    /// The backup file, or - for standard input
    file: PathBuf,

    #[command(flatten)]
    data_dir: DataDir,
}

impl Backup {
    pub fn run(self) -> Result<ExitCode> {
        let path = &self.file;
        let failed = |error| cannot("write", &self.file, error);
        if path == Path::new("-") {
            if io::stdout().is_terminal() {
                return Err(Error::invalid(
                    "a backup is binary data; send it to a file or a pipe, not a terminal",
                ));
            }
            let download = self.download(io::stdout().lock())?;
            return Ok(report_omissions(&download.omissions, BACKUP_FIX));
        }
        if path.exists() && !path.is_file() {
            return Err(Error::invalid(format!(
                "{} is not a file; give a file name, or - for standard output",
                path.display()
            )));
        }
        let folder = path
            .parent()
            .filter(|parent| *parent != Path::new(""))
            .unwrap_or(Path::new("."));
        let mut partial =
            NamedTempFile::with_prefix_in(".tolva-backup-", folder).map_err(failed)?;
        let Download { bytes, omissions } = self.download(&mut partial)?;
        // The earlier backup may have the only good copy of what this one lacks.
        let path = &match path.exists() && !omissions.is_empty() {
            true => path.with_added_extension("incomplete"),
            false => path.clone(),
        };
        partial.as_file().sync_all().map_err(failed)?;
        partial.persist(path).map_err(|error| failed(error.error))?;
        File::open(folder)
            .and_then(|folder| folder.sync_all())
            .map_err(failed)?;
        let saved = || format!("saved {} to {}", HumanBytes(bytes), path.display());
        let omitted = omissions.iter();
        let omitted = Vec::from_iter(omitted.map(|it| json!({"file": it.file, "bytes": it.bytes})));
        let json = json!({"file": path.to_string_lossy(), "bytes": bytes, "omissions": omitted});
        self.remote.report(&json, saved)?;
        Ok(report_omissions(&omissions, BACKUP_FIX))
    }

    /// Downloads the archive and verifies it on the way.
    fn download(&self, out: impl Write) -> Result<Download> {
        let url = self.remote.http_url()?;
        let mut tee = Tee {
            from: self.remote.http_get(&url, "/v1/backup")?.into_reader(),
            to: out,
            bytes: 0,
            write_error: None,
        };
        let archive = ArchiveReader::open(BufReader::with_capacity(BUFFER_BYTES, &mut tee));
        let outcome = archive.and_then(|archive| archive.verify(progress::bar("backing up")));
        match (tee.write_error.map_or_else(|| tee.to.flush(), Err), outcome) {
            (Err(error), _) => Err(cannot("write", &self.file, error)),
            (_, Err(error)) if error.kind() != ErrorKind::Unsupported => {
                let bytes = tee.bytes;
                let message = format!(
                    "the backup from {url} is truncated or damaged after {bytes} bytes; check the \
                     server's log"
                );
                Err(Error::new(error.kind(), message))
            }
            (_, outcome) => outcome.map(|omissions| Download {
                bytes: tee.bytes,
                omissions,
            }),
        }
    }
}

struct Download {
    bytes: u64,
    omissions: Vec<Omission>,
}

fn report_omissions(omissions: &[Omission], fix: &str) -> ExitCode {
    if omissions.is_empty() {
        return ExitCode::SUCCESS;
    }
    for Omission { file, bytes } in omissions {
        note(format_args!("left out: {} of {file}", HumanBytes(*bytes)));
    }
    note(format_args!(
        "error: the backup is incomplete, because the broker could not read these segments; {fix}"
    ));
    ExitCode::from(exit::INCOMPLETE_BACKUP)
}

/// A reader that copies everything it reads to a writer.
struct Tee<R, W> {
    from: R,
    to: W,
    bytes: u64,
    write_error: Option<io::Error>,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.from.read(buffer)?;
        self.to
            .write_all(&buffer[..count])
            .map_err(|error| self.write_error.insert(error).kind())?;
        self.bytes += count as u64;
        Ok(count)
    }
}

impl Restore {
    pub fn run(self) -> Result<ExitCode> {
        let archive: Box<dyn Read> = match self.file == Path::new("-") {
            true => Box::new(io::stdin().lock()),
            false => {
                Box::new(File::open(&self.file).map_err(|error| cannot("read", &self.file, error))?)
            }
        };
        let path = &self.data_dir.path;
        let omissions = restore_with_omissions(archive, path, progress::bar("restoring"))?;
        let catalog = PlainDisk::run(path, DirAccess::Read, Catalog::read)?;
        let next_step = match catalog.applied {
            Some(_) => {
                "make it the first node of a new cluster with `tolva cluster init --cluster-key FILE"
            }
            None => "start it with `tolva serve",
        };
        print(format_args!(
            "restored and verified; {next_step} --data-dir {}`",
            path.display()
        ))?;
        Ok(report_omissions(&omissions, RESTORE_FIX))
    }
}
