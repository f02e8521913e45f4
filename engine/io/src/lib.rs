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
mod delta;
mod describe;
mod format;
mod load;
mod read;
mod rejects;
mod report;
mod typed;
mod write;

pub use crate::delta::{Publication, publish, publish_history};
pub use crate::describe::describe;
pub use crate::format::Format;
pub use crate::load::{Data, Load};
pub use crate::read::ReadOptions;
pub use crate::report::commit_rows;
pub use crate::typed::{TypedFile, join_file};
pub use crate::write::{Output, escape_controls};
