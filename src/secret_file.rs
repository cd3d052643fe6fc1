//! Who may read a file of secrets that a command writes.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// `file` is new, and has mode 0600. If root has kept its directory for one other group, as the
/// package does with /etc/tolva, that group may read it too.
pub fn share_with_service(file: &File, path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path).metadata()?;
    let is_kept_for_group = directory.gid() != 0 && directory.mode() & 0o077 == 0o050;
    if is_kept_for_group && directory.uid() == 0 && rustix::process::geteuid().is_root() {
        fchown(file, None, Some(directory.gid()))?;
        file.set_permissions(Permissions::from_mode(0o640))?;
    }
    Ok(())
}
