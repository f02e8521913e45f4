//! Bytes that are verified block by block, on first use, so that a read pays only for what it touches.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use crate::{Error, Result};

pub(crate) const BLOCK_BYTES: usize = 4096;
pub(crate) const CHECKSUM_BYTES: usize = 4;

/// The CRC-32 of each block of `data`.
pub(crate) fn checksums(data: &[u8]) -> Vec<u8> {
    data.chunks(BLOCK_BYTES).flat_map(|block| crc32fast::hash(block).to_le_bytes()).collect()
}

#[derive(Debug)]
pub(crate) struct Checked {
    file: Arc<Path>,
    data: Bytes,
    checksums: Bytes,
    verified: Box<[AtomicBool]>,
}

impl Checked {
    pub(crate) fn new(file: Arc<Path>, data: Bytes, checksums: Bytes) -> Result<Self> {
        let blocks = data.len().div_ceil(BLOCK_BYTES);
        if checksums.len() != blocks * CHECKSUM_BYTES {
            return Err(Error::damaged(&file, format_args!("its length, {} bytes, is not as written", data.len())));
        }
        Ok(Self { file, data, checksums, verified: (0..blocks).map(|_| AtomicBool::new(false)).collect() })
    }

    pub(crate) fn len(&self) -> usize {
        self.data.len()
    }

    #[cold]
    pub(crate) fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::damaged(&self.file, cause)
    }

    #[inline(always)]
    pub(crate) fn get(&self, range: Range<usize>) -> Result<&[u8]> {
        let Some(bytes) = self.data.get(range.clone()) else {
            return Err(self.damaged("it points past its own end"));
        };
        for block in range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES) {
            // Relaxed is enough: the flag guards no write, and a stale `false` only repeats the check.
            if !self.verified[block].load(Relaxed) {
                self.verify(block)?;
            }
        }
        Ok(bytes)
    }

    pub(crate) fn verify_all(&self) -> Result<()> {
        self.get(0..self.len()).map(drop)
    }

    pub(crate) fn share(&self, range: Range<usize>) -> Result<Bytes> {
        self.get(range.clone())?;
        Ok(self.data.slice(range))
    }

    #[cold]
    fn verify(&self, block: usize) -> Result<()> {
        let start = block * BLOCK_BYTES;
        let found = crc32fast::hash(&self.data[start..self.data.len().min(start + BLOCK_BYTES)]);
        if found.to_le_bytes() != self.checksums[block * CHECKSUM_BYTES..][..CHECKSUM_BYTES] {
            return Err(self.damaged(format_args!("the checksum of the block at byte {start} does not match")));
        }
        self.verified[block].store(true, Relaxed);
        Ok(())
    }
}
