//! `tolva backup`, which saves a running server to a file, and `tolva restore`, which turns that
//! file into a data directory.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::cli::config::settings::DataDir;
use crate::cli::output::progress;
use crate::cli::remote::Remote;
use crate::cli::{cannot, print};
use crate::storage::ArchiveReader;
use crate::{Error, ErrorKind, Result};

const BUFFER_BYTES: usize = 256 << 10;

/// Save a running broker's topics, messages and acks to a file, as they are at one instant.
#[derive(clap::Args)]
pub struct Backup {
    #[command(flatten)]
    remote: Remote,

    /// Where to save it, or - for standard output. A file is replaced only by a backup that is
    /// whole
    file: PathBuf,
}

/// Make a data directory out of a backup.
#[derive(clap::Args)]
pub struct Restore {
    /// The backup, or - for standard input
    file: PathBuf,

    #[command(flatten)]
    data_dir: DataDir,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let path = &self.file;
        let failed = |error| cannot("write", &self.file, error);
        if path == Path::new("-") {
            if io::stdout().is_terminal() {
                return Err(Error::invalid(
                    "a backup holds raw bodies; send it to a file or a pipe, not a terminal",
                ));
            }
            return self.download(io::stdout().lock()).map(drop);
        }
        if path.exists() && !path.is_file() {
            return Err(Error::invalid(format!(
                "{} is not a file; name one, or - for standard output",
                path.display()
            )));
        }
        let folder = path
            .parent()
            .filter(|parent| *parent != Path::new(""))
            .unwrap_or(Path::new("."));
        let mut partial =
            NamedTempFile::with_prefix_in(".tolva-backup-", folder).map_err(failed)?;
        let bytes = self.download(&mut partial)?;
        partial.as_file().sync_all().map_err(failed)?;
        partial.persist(path).map_err(|error| failed(error.error))?;
        File::open(folder)
            .and_then(|folder| folder.sync_all())
            .map_err(failed)?;
        let saved = || format!("saved {} to {}", HumanBytes(bytes), path.display());
        self.remote.report(
            &json!({"file": path.to_string_lossy(), "bytes": bytes}),
            saved,
        )
    }

    /// Downloads the archive and verifies it on the way. Returns its length.
    fn download(&self, out: impl Write) -> Result<u64> {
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
                    "what {url} sent is not a whole backup, after {bytes} bytes; see the server's log"
                );
                Err(Error::new(error.kind(), message))
            }
            (_, outcome) => outcome.map(|()| tee.bytes),
        }
    }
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
    pub fn run(self) -> Result<()> {
        let archive: Box<dyn Read> = match self.file == Path::new("-") {
            true => Box::new(io::stdin().lock()),
            false => {
                Box::new(File::open(&self.file).map_err(|error| cannot("read", &self.file, error))?)
            }
        };
        let path = &self.data_dir.path;
        crate::restore(archive, path, progress::bar("restoring"))?;
        print(format_args!(
            "restored and verified; start it with `tolva serve --data-dir {}`",
            path.display()
        ))
    }
}
