//! Files that are whole or absent, never half written, and errors that name them.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    source: io::Error,
}

impl FileError {
    /// For `map_err`.
    pub fn on(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self { action, path: path.to_owned(), source }
    }

    pub fn is_not_found(&self) -> bool {
        self.source.kind() == io::ErrorKind::NotFound
    }
}

/// Who may read a file.
#[derive(Clone, Copy, Debug)]
pub enum Readers {
    Owner = 0o600,
    Everyone = 0o644,
}

pub fn read(path: &Path) -> Result<String, FileError> {
    fs::read_to_string(path).map_err(FileError::on("read", path))
}

pub fn read_if_present(path: &Path) -> Result<Option<String>, FileError> {
    read(path).map(Some).or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>, readers: Readers) -> Result<(), FileError> {
    let replace = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.as_file().set_permissions(Permissions::from_mode(readers as u32))?;
        file.write_all(contents.as_ref())?;
        file.persist(path)?;
        Ok(())
    };
    replace().map_err(FileError::on("write", path))
}

/// The secret kept at `path`, which is made if there is none.
pub fn secret(path: &Path, make: impl FnOnce() -> anyhow::Result<String>) -> anyhow::Result<String> {
    if let Some(kept) = read_if_present(path)? {
        return Ok(kept);
    }
    let made = make()?;
    write(path, &made, Readers::Owner)?;
    Ok(made)
}

/// Makes a folder, and its parents, that only its owner can enter.
pub fn create_private_dir(path: &Path) -> Result<(), FileError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(FileError::on("create", path))
}

/// A folder that no other process may use until this is dropped.
#[derive(Debug)]
pub struct DirLock {
    _file: File,
}

impl DirLock {
    /// Makes the folder if need be. `None` if another process holds it.
    pub fn try_new(dir: &Path) -> Result<Option<Self>, FileError> {
        create_private_dir(dir)?;
        let path = dir.join("lock");
        let file = File::create(&path).map_err(FileError::on("create", &path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(FileError::on("lock", &path)(error)),
        }
    }
}
