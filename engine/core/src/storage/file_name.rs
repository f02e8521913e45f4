//! The names of a table's files.

use std::fmt;

use lalian_format::FileId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FileName {
    Manifest,
    ManifestDraft,
    Seal,
    Lock,
    /// There until the first manifest is. It tells a creation that failed from a table that lost its manifest.
    Creating,
    Log(FileId),
    Data(FileId),
    Index(FileId),
    Commits(FileId),
    Spill(FileId),
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => f.write_str("MANIFEST"),
            Self::ManifestDraft => f.write_str("MANIFEST.draft"),
            Self::Seal => f.write_str("SEAL"),
            Self::Lock => f.write_str("LOCK"),
            Self::Creating => f.write_str("CREATING"),
            Self::Log(id) => write!(f, "log-{id:08}.wal"),
            Self::Data(id) => write!(f, "segment-{id:08}.parquet"),
            Self::Index(id) => write!(f, "segment-{id:08}.index"),
            Self::Commits(id) => write!(f, "commits-{id:08}.list"),
            Self::Spill(id) => write!(f, "spill-{id:08}.tmp"),
        }
    }
}

impl FileName {
    /// `None` for a file that is not ours.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let numbered = name.split_once('-').and_then(|(kind, rest)| Some((kind, rest.split_once('.')?)));
        let candidate = match numbered {
            Some((kind, (number, extension))) => match (kind, extension, FileId(number.parse().ok()?)) {
                ("log", _, id) => Self::Log(id),
                ("segment", "index", id) => Self::Index(id),
                ("segment", _, id) => Self::Data(id),
                ("commits", _, id) => Self::Commits(id),
                (_, _, id) => Self::Spill(id),
            },
            None => [Self::Manifest, Self::ManifestDraft, Self::Seal, Self::Lock, Self::Creating]
                .into_iter()
                .find(|fixed| fixed.to_string() == name)?,
        };
        (candidate.to_string() == name).then_some(candidate)
    }

    pub(crate) fn id(self) -> Option<FileId> {
        match self {
            Self::Log(id) | Self::Data(id) | Self::Index(id) | Self::Commits(id) | Self::Spill(id) => Some(id),
            _ => None,
        }
    }

    pub(crate) fn of_segment(id: FileId) -> [Self; 2] {
        [Self::Data(id), Self::Index(id)]
    }
}
