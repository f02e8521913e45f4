use std::fmt::Display;
use std::path::Path;

/// The result of encoding or decoding.
pub type Result<T> = std::result::Result<T, Error>;

/// Why bytes could not be read or written.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The file is not as it was written.
    #[error("{} is damaged: {cause}", file.display())]
    Damaged {
        /// The file at fault.
        file: Box<Path>,
        /// What is wrong with it.
        cause: Box<str>,
    },
    /// A later release wrote the file.
    #[error("{} has format version {found}, and this release reads up to {}: upgrade Lalian", file.display(), crate::FORMAT_VERSION)]
    Newer {
        /// The file at fault.
        file: Box<Path>,
        /// Its format version.
        found: u32,
    },
    /// The values have no form on disk.
    #[error("cannot encode {0}")]
    Unencodable(String),
}

impl Error {
    /// An error that blames `file`.
    #[cold]
    pub fn damaged(file: &Path, cause: impl Display) -> Self {
        Self::Damaged { file: file.into(), cause: cause.to_string().into() }
    }

    #[cold]
    pub(crate) fn unencodable(cause: impl Display) -> Self {
        Self::Unencodable(cause.to_string())
    }
}
