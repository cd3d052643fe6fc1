//! `tolva check` and `tolva repair`: finding damage in a data directory, and salvaging the rest.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode, OFlags, linkat, mkdirat, openat};
use rustix::io::Errno;

use crate::cli::config::settings::DataDir;
use crate::cli::output::findings::Findings;
use crate::cli::output::json_line;
use crate::cli::output::progress;
use crate::cli::{cannot, print};
use crate::runtime::{DirAccess, OtherOwner, PlainDisk};
use crate::storage::salvage::{self, Survey};
use crate::storage::{Dir, FileName};
use crate::{Error, ErrorKind, Result};

const DAMAGED: u8 = 3;
/// A repaired node would vote as if it still had what it has lost.
const OF_CLUSTER: &str = "the directory belongs to a cluster node and cannot be repaired; empty it \
                          and restart the node, which then copies the data from the other nodes";
/// The folder in which each repair keeps the files that it replaces.
const KEPT: &str = "damaged";

#[derive(clap::Args)]
struct Flags {
    #[command(flatten)]
    data_dir: DataDir,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Check a stopped broker's data directory for damage, without changing it.
///
/// The exit code is 0 if the directory is undamaged, 3 if it is damaged, and 1 if it could not be
/// checked.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  tolva check --data-dir /var/lib/tolva")]
pub struct Check {
    #[command(flatten)]
    flags: Flags,
}

/// Repair a stopped broker's damaged data directory, and report what was lost.
///
/// The original of every replaced file is kept under damaged/ in the data directory. You can safely
/// interrupt a repair and run it again.
#[derive(clap::Args)]
pub struct Repair {
    #[command(flatten)]
    flags: Flags,
}

impl Flags {
    /// Runs `work` on a survey, with the directory locked.
    fn survey<T>(
        &self,
        access: DirAccess,
        work: impl AsyncFnOnce(Survey) -> Result<T>,
    ) -> Result<T> {
        let path = &self.data_dir.path;
        if !path.is_dir() {
            let message = format!(
                "there is no directory {}; set --data-dir to the broker's data directory",
                path.display()
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        // Check this before locking, so that a directory that was named by mistake gets no lock
        // file.
        let is_ours = |entry: fs::DirEntry| {
            entry
                .file_name()
                .to_str()
                .and_then(FileName::parse)
                .is_some()
        };
        let has_data = fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .any(is_ours);
        PlainDisk::run(
            path,
            if has_data { access } else { DirAccess::Read },
            async |dir: &Dir| {
                let survey = Survey::of(dir, &mut progress::bar("checking")).await?;
                work(survey).await
            },
        )
    }

    fn print(&self, findings: &Findings) -> Result<()> {
        if self.json {
            print(json_line(&serde_json::json!(findings)))
        } else {
            print(findings)
        }
    }
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let findings = self
            .flags
            .survey(DirAccess::Read, async |survey| Ok(Findings::of(&survey)))?;
        self.flags.print(&findings)?;
        Ok(if findings.sound {
            ExitCode::SUCCESS
        } else {
            ExitCode::from(DAMAGED)
        })
    }
}

impl Repair {
    pub fn run(self) -> Result<()> {
        let path = &self.flags.data_dir.path;
        let findings = self.flags.survey(DirAccess::Write, async |survey| {
            if survey.is_of_cluster() {
                return Err(Error::new(ErrorKind::Conflict, OF_CLUSTER));
            }
            let mut findings = Findings::of(&survey);
            if !findings.sound {
                let repair = salvage::Repair::prepare(survey, SystemTime::now().into()).await?;
                let folder = unused_folder(path);
                findings.originals = Some(folder.display().to_string());
                // Do this before the commit, so that an interruption cannot lose the originals or
                // the report.
                let kept = keep(path, repair.replaced(), &folder, &findings.to_json());
                kept.map_err(|error| cannot("keep the originals in", &folder, error))?;
                repair.commit().await?;
            }
            Ok(findings)
        })?;
        self.flags.print(&findings)
    }
}

fn unused_folder(data_dir: &Path) -> PathBuf {
    let mut folders = (1_u64..).map(|number| data_dir.join(KEPT).join(number.to_string()));
    folders
        .find(|folder| !folder.exists())
        .expect("the numbers do not run out")
}

/// Keeps the originals as hard links, which take no space and work even if a file cannot be read.
///
/// It works through descriptors and follows no link, since it may be root in another user's directory.
fn keep(data_dir: &Path, names: &[FileName], folder: &Path, report: &str) -> io::Result<()> {
    let data = File::open(data_dir)?;
    let owner = OtherOwner::of(&data)?;
    let open = |parent: &File, name: &OsStr, flags: OFlags| {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        io::Result::Ok(File::from(openat(
            parent,
            name,
            flags,
            Mode::RUSR | Mode::WUSR,
        )?))
    };
    let give = |file: File| owner.map_or(Ok(()), |it| it.give(&file)).map(|()| file);
    let enter = |parent: &File, name: &OsStr| {
        match mkdirat(parent, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => parent.sync_all()?,
            Err(error) => return Err(error.into()),
        }
        give(open(parent, name, OFlags::DIRECTORY)?)
    };
    let kept = enter(
        &enter(&data, KEPT.as_ref())?,
        folder.file_name().unwrap_or_default(),
    )?;
    let write = |name: &str, content: &mut dyn io::Read| {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut file = give(open(&kept, name.as_ref(), flags)?)?;
        io::copy(content, &mut file)?;
        file.sync_all()
    };
    for name in names.iter().map(FileName::to_string) {
        if linkat(&data, &name, &kept, &name, AtFlags::empty()).is_err() {
            write(&name, &mut open(&data, name.as_ref(), OFlags::RDONLY)?)?;
        }
    }
    write("report.json", &mut report.as_bytes())?;
    kept.sync_all()
}
