//! The disk, with a count of the bytes written to it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lalian::fs::{Bytes, Disk, Filesystem, FollowedFile, HeldFile, WritableFile};

#[derive(Debug, Default)]
pub struct CountingDisk(Arc<AtomicU64>);

impl CountingDisk {
    pub fn bytes_written(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

struct CountingFile(Box<dyn WritableFile>, Arc<AtomicU64>);

impl WritableFile for CountingFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.1.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.0.write_at(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

macro_rules! pass_to_disk {
    ($($name:ident($($arg:ident: $ty:ty),*) -> $output:ty;)*) => {$(
        fn $name(&self, $($arg: $ty),*) -> io::Result<$output> {
            Disk.$name($($arg),*)
        }
    )*};
}

impl Filesystem for CountingDisk {
    pass_to_disk! {
        create_dir(path: &Path) -> ();
        remove_dir(path: &Path) -> ();
        list(path: &Path) -> Vec<String>;
        sync_dir(path: &Path) -> ();
        map(path: &Path) -> Bytes;
        read(path: &Path, offset: u64, limit: u64) -> Vec<u8>;
        follow(path: &Path) -> Box<dyn FollowedFile>;
        rename(from: &Path, to: &Path) -> ();
        remove(path: &Path) -> ();
        try_lock(path: &Path) -> Option<Box<dyn HeldFile>>;
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(CountingFile(Disk.create(path)?, self.0.clone())))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(CountingFile(Disk.reopen(path)?, self.0.clone())))
    }
}
