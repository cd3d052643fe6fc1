//! Edits the users file. Its comments and its order stay as they are.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use toml_edit::{ArrayOfTables, DocumentMut};

use crate::cli::cannot;
use crate::server::Users;
use crate::{Error, Result, secret_file, text};

/// Edits the file atomically, under a lock.
pub fn edit<T>(users: &Path, change: impl FnOnce(&mut ArrayOfTables) -> Result<T>) -> Result<T> {
    let unwritable = |error| cannot("write", users, error);
    let path = fs::canonicalize(users)
        .or_else(|_| std::path::absolute(users))
        .map_err(unwritable)?;
    let directory = File::open(path.parent().unwrap_or(&path))
        .and_then(|it| it.lock().map(|()| it))
        .map_err(unwritable)?;
    let text = match text::read_file(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => Users::read_even_if_empty(users).and(text.map_err(unwritable))?,
    };
    let by_hand = || {
        Error::invalid(format!(
            "{} does not list its users as [[user]] tables; edit it by hand",
            path.display()
        ))
    };
    let mut file: DocumentMut = text.parse().map_err(|_| by_hand())?;
    let output = change(
        file.entry("user")
            .or_insert(ArrayOfTables::new().into())
            .as_array_of_tables_mut()
            .ok_or_else(by_hand)?,
    )?;
    Users::parse(&file.to_string())?;
    replace(&path, &file.to_string())
        .and_then(|()| directory.sync_all())
        .map_err(unwritable)
        .map(|()| output)
}

/// The new file has the old one's owner, and its group if that could read it. So the server can still
/// read what root has edited.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let own = new.as_file().metadata()?;
    if let Ok(old) = fs::metadata(path) {
        let is_for_group = old.mode() & 0o044 == 0o040;
        if old.uid() != own.uid() || is_for_group && old.gid() != own.gid() {
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        }
        if is_for_group {
            new.as_file()
                .set_permissions(Permissions::from_mode(0o640))?;
        }
    }
    secret_file::share_with_service(new.as_file(), path)?;
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(|failure| failure.error)
}
