use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bytes::Bytes;

use super::{Filesystem, FollowedFile, WritableFile};

/// Below this a copy costs less than a mapping and its page faults.
const SMALLEST_MAPPED_BYTES: u64 = 16 << 10;

/// The operating system's filesystem.
#[derive(Debug, Default, Clone, Copy)]
pub struct Disk;

impl Filesystem for Disk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    #[expect(unsafe_code, reason = "mapping a file is unsafe by nature")]
    fn map(&self, path: &Path) -> io::Result<Bytes> {
        let mut file = File::open(path)?;
        let len = file.metadata()?.len();
        if len < SMALLEST_MAPPED_BYTES {
            let mut bytes = vec![0; len as usize];
            file.read_exact(&mut bytes)?;
            return Ok(bytes.into());
        }
        // SAFETY: the mapping is sound while no one changes or shortens the file. A table maps only files that are
        // complete and are never opened for writing again; it replaces them by rename and removal, which leave a
        // mapping whole. That no other program edits them is a stated assumption, in docs/reliability.md.
        let mapping = unsafe { memmap2::MmapOptions::new().len(len as usize).map(&file) }?;
        Ok(Bytes::from_owner(mapping))
    }

    fn read(&self, path: &Path, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(path)?;
        let mut bytes = Vec::with_capacity(file.metadata()?.len().saturating_sub(offset).min(limit) as usize);
        file.seek(SeekFrom::Start(offset))?;
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn follow(&self, path: &Path) -> io::Result<Box<dyn FollowedFile>> {
        Ok(Box::new(File::open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(File::create_new(path)?))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(File::options().write(true).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send + Sync>>> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // A refused first load removes its lock file, and a lock on a removed file excludes no one.
        let locked = file.metadata()?.ino();
        let is_in_place = fs::metadata(path).is_ok_and(|named| named.ino() == locked);
        Ok(is_in_place.then(|| Box::new(Lock(file)) as _))
    }
}

struct Lock(File);

impl Drop for Lock {
    /// Closing alone would leave it locked while a child process, between fork and exec, shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl FollowedFile for File {
    fn peek(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_at(buffer, offset)?;
        if self.metadata()?.nlink() == 0 { Err(io::ErrorKind::NotFound.into()) } else { Ok(()) }
    }
}

impl WritableFile for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
