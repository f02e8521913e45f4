//! A Bloom filter that keeps each key's bits in one 64-bit word, so that a test is one load.

use crate::Result;
use crate::codec::checked::Checked;
use crate::codec::envelope::{EnvelopeWriter, Span};
use crate::codec::packed::word_at;

/// About 2% of absent keys pass.
const BITS_PER_KEY: usize = 10;

#[inline]
fn word_and_bits(hash: u64, words: usize) -> (usize, u64) {
    let word = ((hash >> 32).wrapping_mul(words as u64) >> 32) as usize;
    (word, (0..5).fold(0, |bits, part| bits | 1 << ((hash >> (6 * part)) & 63)))
}

/// A filter in memory.
#[derive(Debug)]
pub(crate) struct Filter(Vec<u64>);

impl Filter {
    pub(crate) fn of(hashes: impl ExactSizeIterator<Item = u64>) -> Self {
        let mut words = vec![0u64; (hashes.len() * BITS_PER_KEY).div_ceil(64).max(1)];
        for hash in hashes {
            let (word, bits) = word_and_bits(hash, words.len());
            words[word] |= bits;
        }
        Self(words)
    }

    #[inline]
    pub(crate) fn may_hold(&self, hash: u64) -> bool {
        let (word, bits) = word_and_bits(hash, self.0.len());
        self.0[word] & bits == bits
    }
}

pub(crate) fn write(out: &mut EnvelopeWriter, hashes: impl ExactSizeIterator<Item = u64>) -> Span {
    let Filter(words) = Filter::of(hashes);
    out.section(|out| out.extend(words.iter().flat_map(|word| word.to_le_bytes())))
}

#[inline]
pub(crate) fn may_hold(file: &Checked, filter: Span, hash: u64) -> Result<bool> {
    let (word, bits) = word_and_bits(hash, filter.len() / 8);
    Ok(word_at(file.get(filter.part(word * 8..word * 8 + 8))?, 0) & bits == bits)
}
