//! The log, whose records are the commit point, and the seal that says where a clean close left it.
//!
//! A crash may tear the records that were not yet synced, and those are dropped. A bad record is damage instead if
//! the seal, or a later record, says that it had been synced.

use std::path::Path;

use crate::codec::envelope::{self, Magic, PREAMBLE_BYTES};
use crate::codec::packed::word_at;
use crate::codec::stored::{Load, Store};
pub use crate::model::checkpoint::{LogId, Record};
use crate::{Error, FORMAT_VERSION, Result, v1, v2};

const LOG_MAGIC: Magic = *b"LALL";
const SEAL_MAGIC: Magic = *b"LALS";
/// `frame checksum (u32), payload length (u32), synced offset (u64), payload checksum (u32)`
const FRAME_BYTES: usize = 20;

/// Where the first record of a log starts.
pub const FIRST_OFFSET: u64 = PREAMBLE_BYTES as u64;

/// The bytes of a log with no record.
pub fn empty() -> Vec<u8> {
    envelope::preamble(LOG_MAGIC, FORMAT_VERSION)
}

fn frame_checksum(log: LogId, offset: u64, rest_of_frame: &[u8]) -> [u8; 4] {
    let mut covered = [0; 16 + FRAME_BYTES - 4];
    covered[..8].copy_from_slice(&log.salt.to_le_bytes());
    covered[8..16].copy_from_slice(&offset.to_le_bytes());
    covered[16..].copy_from_slice(rest_of_frame);
    crc32fast::hash(&covered).to_le_bytes()
}

/// Encodes `record` for `offset` in a log that is known to be synced up to `synced`.
pub fn encode(log: LogId, offset: u64, synced: u64, record: &Record) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(FRAME_BYTES + record.rows.len() + 128);
    out.resize(FRAME_BYTES, 0);
    debug_assert_eq!(log.format, FORMAT_VERSION, "a checkpoint upgrades a table before its first write");
    let stored = (v2::Record::store(record), v2::OptionalSections::new());
    let mut out = postcard::to_extend(&stored, out).map_err(Error::unencodable)?;
    let (frame, payload) = out.split_at_mut(FRAME_BYTES);
    frame[4..8].copy_from_slice(&u32::try_from(payload.len()).map_err(Error::unencodable)?.to_le_bytes());
    frame[8..16].copy_from_slice(&synced.to_le_bytes());
    frame[16..].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    let checksum = frame_checksum(log, offset, &frame[4..]);
    frame[..4].copy_from_slice(&checksum);
    Ok(out)
}

struct Frame {
    payload_len: usize,
    synced: u64,
    payload_checksum: u32,
}

fn frame_at(log: LogId, offset: u64, bytes: &[u8]) -> Option<Frame> {
    let frame = bytes.get(..FRAME_BYTES)?;
    let payload_len = word_at(frame, 4) as u32 as usize;
    let synced = word_at(frame, 8);
    let payload_checksum = (word_at(frame, 12) >> 32) as u32;
    let plausible = payload_len > 0 && synced <= offset;
    (plausible && frame[..4] == frame_checksum(log, offset, &frame[4..])).then_some(Frame {
        payload_len,
        synced,
        payload_checksum,
    })
}

fn decode_record(format: u32, payload: &[u8]) -> std::result::Result<Record, String> {
    match format {
        1 => envelope::decode_whole(payload).map(v1::Record::load),
        _ => envelope::decode_whole(payload).map(|(record, _): (v2::Record, v2::OptionalSections)| record.load()),
    }
}

/// The whole records at the end of a log.
#[derive(Debug)]
pub struct Tail {
    /// The records.
    pub records: Vec<Record>,
    /// Where the last of them ends.
    pub end: u64,
    /// Whether part of a record follows.
    pub torn: bool,
}

/// Decodes `bytes`, which are the log from `offset` on. Offset 0 is the whole file.
/// `sealed` is how far the log is known to have been synced.
pub fn decode(path: &Path, log: LogId, mut offset: u64, mut bytes: &[u8], sealed: u64) -> Result<Tail> {
    if offset == 0 {
        if envelope::check_preamble(path, LOG_MAGIC, bytes)? != log.format {
            return Err(Error::damaged(path, "it has another format version than the manifest"));
        }
        offset = FIRST_OFFSET;
        bytes = &bytes[PREAMBLE_BYTES..];
    }
    let mut records = Vec::new();
    while let Some(frame) = frame_at(log, offset, bytes)
        && let Some((payload, rest)) = bytes[FRAME_BYTES..].split_at_checked(frame.payload_len)
        && crc32fast::hash(payload) == frame.payload_checksum
    {
        records.push(decode_record(log.format, payload).map_err(|error| Error::damaged(path, error))?);
        offset += (FRAME_BYTES + payload.len()) as u64;
        bytes = rest;
    }
    let torn = bytes.chunks(4096).any(|chunk| chunk.iter().fold(0, |seen, byte| seen | byte) != 0);
    let vouches = |skip: usize| frame_at(log, offset + skip as u64, &bytes[skip..]).is_some_and(|f| f.synced > offset);
    if offset < sealed || (torn && (1..bytes.len()).any(vouches)) {
        return Err(Error::damaged(path, format_args!("the committed record at byte {offset} cannot be read")));
    }
    Ok(Tail { records, end: offset, torn })
}

/// Encodes a seal: `log` was closed cleanly, synced up to `end`.
pub fn encode_seal(log: LogId, end: u64) -> Vec<u8> {
    let mut out = envelope::preamble(SEAL_MAGIC, log.format);
    out.extend([log.file.0, log.salt, end].into_iter().flat_map(u64::to_le_bytes));
    out.extend(crc32fast::hash(&out).to_le_bytes());
    out
}

/// Where `bytes` say that `log` ended. A seal that is torn, or is another log's, says nothing.
pub fn decode_seal(log: LogId, bytes: &[u8]) -> Option<u64> {
    let end = word_at(bytes, PREAMBLE_BYTES + 16);
    (bytes == encode_seal(log, end)).then_some(end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FileId;

    const LOG: LogId = LogId { file: FileId(1), salt: 99, format: FORMAT_VERSION };

    #[test]
    fn optional_section_of_a_later_release_is_passed_over() {
        let record = Record { removed: vec![FileId(7)], ..Record::default() };
        let sections: v2::OptionalSections = vec![(900, "anything".into())];
        let payload = postcard::to_stdvec(&(v2::Record::store(&record), sections)).unwrap();
        assert_eq!(decode_record(2, &payload), Ok(record));
    }

    /// A log of three records, and where each starts.
    fn sample(synced_each: bool) -> (Vec<u8>, Vec<usize>) {
        let mut bytes = empty();
        let mut starts = Vec::new();
        for n in 0..3 {
            let offset = bytes.len() as u64;
            starts.push(bytes.len());
            let record = Record { removed: vec![FileId(n)], ..Record::default() };
            bytes.extend(encode(LOG, offset, if synced_each { offset } else { FIRST_OFFSET }, &record).unwrap());
        }
        (bytes, starts)
    }

    fn records_in(bytes: &[u8], sealed: usize) -> Result<usize> {
        decode(Path::new("1.log"), LOG, 0, bytes, sealed as u64).map(|tail| tail.records.len())
    }

    #[test]
    fn torn_tail_is_dropped_unless_the_log_was_sealed() {
        let (bytes, starts) = sample(true);
        assert_eq!(records_in(&bytes, bytes.len()), Ok(3));
        for cut in starts[2]..bytes.len() {
            assert_eq!(records_in(&bytes[..cut], 0), Ok(2));
            assert!(records_in(&bytes[..cut], bytes.len()).is_err());
        }
    }

    #[test]
    fn bad_record_is_damage_only_if_a_later_one_saw_it_synced() {
        for synced_each in [true, false] {
            let (bytes, starts) = sample(synced_each);
            for at in starts[1]..starts[2] {
                let mut flipped = bytes.clone();
                flipped[at] ^= 0x10;
                assert_eq!(records_in(&flipped, 0).ok(), if synced_each { None } else { Some(1) });
            }
        }
    }
}
