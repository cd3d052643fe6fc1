//! For when root works in another user's data directory.
//!
//! What root makes there is given to that user, or the broker could not open it. That user can also
//! put links there, so root must write through none.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};

#[derive(Clone, Copy)]
pub struct OtherOwner {
    user: u32,
    group: u32,
}

impl OtherOwner {
    /// `None` unless this process is root's, and the directory is not.
    pub fn of(directory: &File) -> io::Result<Option<Self>> {
        let metadata = directory.metadata()?;
        let owner = Self {
            user: metadata.uid(),
            group: metadata.gid(),
        };
        Ok((rustix::process::geteuid().is_root() && owner.user != 0).then_some(owner))
    }

    /// Some file systems show every file as one user's and refuse to change that, which does no
    /// harm.
    pub fn give(self, file: &File) -> io::Result<()> {
        match fchown(file, Some(self.user), Some(self.group)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            outcome => outcome,
        }
    }
}
