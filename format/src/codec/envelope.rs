//! The frame that indexes, manifests and commit lists share:
//! `magic, format version, sections, header, header length, a checksum for each block of all that`.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::checked::{BLOCK_BYTES, CHECKSUM_BYTES, Checked, checksums};
use crate::{Error, FORMAT_VERSION, Result};

pub(crate) type Magic = [u8; 4];
pub(crate) const PREAMBLE_BYTES: usize = 8;

/// Where a section lies in its file.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Span {
    start: usize,
    len: usize,
}

impl Span {
    pub(crate) fn len(self) -> usize {
        self.len
    }

    pub(crate) fn range(self) -> Range<usize> {
        self.part(0..self.len)
    }

    /// Saturates, so that a wild offset fails the bounds check of the read that follows.
    #[inline]
    pub(crate) fn part(self, within: Range<usize>) -> Range<usize> {
        self.start.saturating_add(within.start)..self.start.saturating_add(within.end)
    }
}

pub(crate) fn preamble(magic: Magic, format: u32) -> Vec<u8> {
    [magic, format.to_le_bytes()].concat()
}

/// Returns the file's format version.
pub(crate) fn check_preamble(file: &Path, magic: Magic, bytes: &[u8]) -> Result<u32> {
    let version = bytes.strip_prefix(&magic).and_then(|rest| rest.first_chunk());
    match version.map(|version| u32::from_le_bytes(*version)) {
        Some(known @ 1..=FORMAT_VERSION) => Ok(known),
        Some(found) if found > FORMAT_VERSION => Err(Error::Newer { file: file.into(), found }),
        _ => Err(Error::damaged(file, "it does not begin as a Lalian file of its kind does")),
    }
}

/// Bytes left over would be fields that this release does not know, and would drop when it next wrote them.
pub(crate) fn decode_whole<T: DeserializeOwned>(bytes: &[u8]) -> std::result::Result<T, String> {
    match postcard::take_from_bytes(bytes).map_err(|error| error.to_string())? {
        (value, []) => Ok(value),
        (_, rest) => Err(format!("{} bytes follow the end of a record", rest.len())),
    }
}

pub(crate) struct EnvelopeWriter(Vec<u8>);

impl EnvelopeWriter {
    pub(crate) fn new(magic: Magic) -> Self {
        Self(preamble(magic, FORMAT_VERSION))
    }

    pub(crate) fn section(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Span {
        let start = self.0.len();
        fill(&mut self.0);
        Span { start, len: self.0.len() - start }
    }

    pub(crate) fn add(&mut self, bytes: &[u8]) -> Span {
        self.section(|out| out.extend_from_slice(bytes))
    }

    pub(crate) fn finish(self, header: &impl Serialize) -> Result<Vec<u8>> {
        let start = self.0.len();
        let mut out = postcard::to_extend(header, self.0).map_err(Error::unencodable)?;
        let header_len = u32::try_from(out.len() - start).map_err(Error::unencodable)?;
        out.extend(header_len.to_le_bytes());
        out.extend(checksums(&out));
        Ok(out)
    }
}

/// Where the checksums start in an envelope of `len` bytes.
fn body_len(len: usize) -> usize {
    len.saturating_sub(len.div_ceil(BLOCK_BYTES + CHECKSUM_BYTES) * CHECKSUM_BYTES)
}

/// Tells an index or a commit list from any other. It hashes the checksums, which stand for every byte, and so reads
/// a thousandth of the file.
pub fn content_hash(file: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(&file[body_len(file.len())..])
}

/// Returns the file's format version, and its bytes.
pub(crate) fn open(file: Arc<Path>, magic: Magic, mut bytes: Bytes) -> Result<(u32, Checked)> {
    let format = check_preamble(&file, magic, &bytes);
    if let Err(error @ Error::Damaged { .. }) = format {
        return Err(error);
    }
    let checksums = bytes.split_off(body_len(bytes.len()));
    let body = Checked::new(file, bytes, checksums)?;
    // Every version keeps this frame, so a damaged version number does not pass for a newer one.
    body.get(0..PREAMBLE_BYTES)?;
    Ok((format?, body))
}

/// The header of a file that [`open`] gave.
pub(crate) fn header<H: DeserializeOwned>(body: &Checked) -> Result<H> {
    let header_end = body.len() - 4;
    let header_len = body.get(header_end..body.len())?.first_chunk().map_or(0, |len| u32::from_le_bytes(*len));
    let header = body.get(header_end.saturating_sub(header_len as usize)..header_end)?;
    decode_whole(header).map_err(|cause| body.damaged(cause))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn test_file() -> Arc<Path> {
        Path::new("test.file").into()
    }

    fn read_whole(bytes: Vec<u8>) -> Result<Vec<u8>> {
        let (_, body) = open(test_file(), *b"TEST", bytes.into())?;
        let span: Span = header(&body)?;
        body.get(span.range()).map(<[u8]>::to_vec)
    }

    fn sample() -> Vec<u8> {
        let mut writer = EnvelopeWriter::new(*b"TEST");
        let span = writer.add(&[7; 9000]);
        writer.finish(&span).unwrap()
    }

    #[test]
    fn every_flipped_byte_and_every_cut_is_an_error_that_names_the_file() {
        let whole = sample();
        assert_eq!(read_whole(whole.clone()).unwrap(), [7; 9000]);
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            assert!(read_whole(flipped).unwrap_err().to_string().contains("test.file"), "flip at {at}");
            assert!(read_whole(whole[..at].to_vec()).is_err(), "cut at {at}");
        }
    }

    #[test]
    fn newer_format_is_refused_by_name() {
        let mut bytes = sample();
        bytes[4] = 9;
        assert!(matches!(read_whole(bytes.clone()), Err(Error::Damaged { .. })));
        bytes.truncate(bytes.len() - 3 * CHECKSUM_BYTES);
        bytes.extend(checksums(&bytes));
        assert!(read_whole(bytes).unwrap_err().to_string().contains("format version 9"));
    }
}
