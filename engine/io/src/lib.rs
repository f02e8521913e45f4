//! People's files into Lalian tables, and the tables' rows back out.
//!
//! ```no_run
//! use lalian::TableSpec;
//! use lalian_io::Load;
//!
//! // One commit for each dated file. The first creates the table, with types inferred from the text.
//! let load = Load::sync(["exports"]).table(TableSpec::new().key(["id"])).at_from_name(true);
//! load.run("customers", |commit, _| println!("version {}", commit.version()))?;
//! # Ok::<(), lalian::Error>(())
//! ```

mod dated;
mod format;
mod join;
mod load;
mod read;
mod rejects;
mod report;
mod write;

pub use crate::format::Format;
pub use crate::join::join_file;
pub use crate::load::Load;
pub use crate::read::ReadOptions;
pub use crate::report::commit_rows;
pub use crate::write::{Output, escape_controls};
