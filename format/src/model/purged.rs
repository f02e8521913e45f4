//! What a table remembers of purged keys: a keyed hash of each, and how far it stays out.

use std::collections::BTreeMap;

use bytes::Bytes;
use siphasher::sip128::SipHasher24;

use crate::Position;

const HASH_BYTES: usize = 16;
const ENTRY_BYTES: usize = HASH_BYTES + size_of::<i64>();

type Hash = [u8; HASH_BYTES];

/// Entries of a hash and a position, in order of hash.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PurgedKeys(pub(crate) Bytes);

fn hash(secret: &[u8; 16], key: &[u8]) -> Hash {
    SipHasher24::new_with_key(secret).hash(key).as_bytes()
}

fn split(entry: &[u8; ENTRY_BYTES]) -> (Hash, Position) {
    let hash = std::array::from_fn(|at| entry[at]);
    let position = i64::from_le_bytes(std::array::from_fn(|at| entry[HASH_BYTES + at]));
    (hash, Position(position))
}

impl PurgedKeys {
    /// Whether no key was ever purged.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn entries(&self) -> &[[u8; ENTRY_BYTES]] {
        self.0.as_chunks().0
    }

    /// The last position at which the encoded `key` stays out, if it was purged.
    pub fn out_through(&self, secret: &[u8; 16], key: &[u8]) -> Option<Position> {
        let wanted = hash(secret, key);
        let found = self.entries().binary_search_by(|entry| entry[..HASH_BYTES].cmp(&wanted)).ok()?;
        Some(split(&self.entries()[found]).1)
    }

    /// These and `keys`. A key that is purged again keeps the later position.
    pub fn with<'a>(&self, secret: &[u8; 16], keys: impl Iterator<Item = (&'a [u8], Position)>) -> Self {
        let mut all: BTreeMap<Hash, Position> = self.entries().iter().map(split).collect();
        for (key, position) in keys {
            let known = all.entry(hash(secret, key)).or_insert(position);
            *known = position.max(*known);
        }
        let mut bytes = Vec::with_capacity(all.len() * ENTRY_BYTES);
        for (hash, position) in all {
            bytes.extend(hash);
            bytes.extend(position.0.to_le_bytes());
        }
        Self(bytes.into())
    }
}
