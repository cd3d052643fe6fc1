//! `tolva backup` and `tolva restore`: from a running server to a file, and from that to a data directory.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::HumanBytes;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::http::Uri;

use super::settings::DataDir;
use super::{cannot, print, progress};
use crate::storage::ArchiveReader;
use crate::{Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const BUFFER_BYTES: usize = 256 << 10;

/// Save a running broker's topics, messages and acks to a file, as they are at one instant.
#[derive(clap::Args)]
pub struct Backup {
    /// The server's HTTP address
    #[arg(long, env = "TOLVA_URL", default_value = "http://127.0.0.1:7680", value_parser = http_url)]
    url: String,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    /// Where to save it, or - for standard output. A file is replaced only by a backup that is whole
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

fn http_url(text: &str) -> Result<String, &'static str> {
    match text.parse::<Uri>() {
        Ok(url) if url.scheme_str() == Some("http") && url.query().is_none() => {
            Ok(text.trim_end_matches('/').to_owned())
        }
        _ => Err("give the server's HTTP address, such as http://127.0.0.1:7680"),
    }
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let (path, failed) = (&self.file, |error| cannot("write", &self.file, error));
        if path == Path::new("-") {
            return self.download(io::stdout().lock()).map(drop);
        }
        if path.exists() && !path.is_file() {
            return Err(Error::invalid(format!(
                "{} is not a file; name one, or - for standard output",
                path.display()
            )));
        }
        let folder = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let mut partial = NamedTempFile::with_prefix_in(".tolva-backup-", folder).map_err(failed)?;
        let bytes = self.download(&mut partial)?;
        partial.as_file().sync_all().map_err(failed)?;
        partial.persist(path).map_err(|error| failed(error.error))?;
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
        match self.json {
            true => print(json!({"file": path.to_string_lossy(), "bytes": bytes})),
            false => print(format_args!("saved {} to {}", HumanBytes(bytes), path.display())),
        }
    }

    /// Checks the archive as it passes. Returns its length.
    fn download(&self, out: impl Write) -> Result<u64> {
        let mut tee = Tee { from: self.request()?, to: out, bytes: 0, write_error: None };
        let archive = ArchiveReader::open(BufReader::with_capacity(BUFFER_BYTES, &mut tee));
        let outcome = archive.and_then(|archive| archive.verify(progress::bar("backing up")));
        match (tee.write_error.map_or_else(|| tee.to.flush(), Err), outcome) {
            (Err(error), _) => Err(cannot("write", &self.file, error)),
            (_, Err(error)) if error.kind() != ErrorKind::Unsupported => {
                let (url, bytes) = (&self.url, tee.bytes);
                let message =
                    format!("what {url} sent is not a whole backup, after {bytes} bytes; see the server's log");
                Err(Error::new(error.kind(), message))
            }
            (_, outcome) => outcome.map(|()| tee.bytes),
        }
    }

    fn request(&self) -> Result<impl Read + use<>> {
        // A proxy that is set for the internet should not see a broker's data.
        let config = Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
        let config = config.timeout_connect(Some(CONNECT_TIMEOUT)).timeout_recv_response(Some(ANSWER_TIMEOUT));
        let url = &self.url;
        let response = Agent::from(config.build()).get(format!("{url}/v1/backup")).call().map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot reach {url}: {error}; start `tolva serve`, or give its --url"))
        })?;
        let (status, mut body) = (response.status(), response.into_body());
        if status.is_success() {
            return Ok(body.into_reader());
        }
        let reply: Value = serde_json::from_slice(&body.read_to_vec().unwrap_or_default()).unwrap_or_default();
        let reason = reply["error"]["message"].as_str().unwrap_or("it does not seem to be a Tolva server");
        Err(Error::new(ErrorKind::Io, format!("{url} answered {status}: {reason}")))
    }
}

/// Writes all that is read through it.
struct Tee<R, W> {
    from: R,
    to: W,
    bytes: u64,
    write_error: Option<io::Error>,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.from.read(buffer)?;
        self.to.write_all(&buffer[..count]).map_err(|error| self.write_error.insert(error).kind())?;
        self.bytes += count as u64;
        Ok(count)
    }
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let archive: Box<dyn Read> = match self.file == Path::new("-") {
            true => Box::new(io::stdin().lock()),
            false => Box::new(File::open(&self.file).map_err(|error| cannot("read", &self.file, error))?),
        };
        let path = &self.data_dir.path;
        crate::restore(archive, path, progress::bar("restoring"))?;
        print(format_args!("restored and verified; start it with `tolva serve --data-dir {}`", path.display()))
    }
}
