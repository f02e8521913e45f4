//! Finds the date in the name of each file of a series.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lalian::internal::time_type;
use lalian::{ColumnType, Error, Result, Setting};

/// The files of each date, oldest first. A date is spelled `2024-01-31`.
pub(crate) fn by_date(files: &[PathBuf]) -> Result<BTreeMap<String, Vec<PathBuf>>> {
    let mut dates: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in files {
        dates.entry(date_of(file)?).or_default().push(file.clone());
    }
    // The order of a date's files decides its digest, and must not depend on how they were listed.
    for files in dates.values_mut() {
        files.sort_by(|a, b| (a.file_name(), a).cmp(&(b.file_name(), b)));
    }
    Ok(dates)
}

fn date_of(file: &Path) -> Result<String> {
    let whole = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    let nearest = whole.iter().rev().map(|name| dates_in(&name.to_string_lossy())).find(|dates| !dates.is_empty());
    match nearest.as_deref() {
        Some([date]) => Ok(date.clone()),
        Some(dates) => {
            let message = format!("{} has several dates in its name ({})", file.display(), dates.join(", "));
            Err(Error::invalid(message).suggest("at", Setting::Any("TIME"), "loads it by itself"))
        }
        None => Err(Error::invalid(format_args!(
            "{} has no date such as 2024-01-31 or 20240131 in its name or its folder's",
            file.display()
        ))),
    }
}

fn dates_in(name: &str) -> Vec<String> {
    let bytes = name.as_bytes();
    let mut dates = Vec::new();
    for start in
        (0..bytes.len()).filter(|&at| bytes[at].is_ascii_digit() && (at == 0 || !bytes[at - 1].is_ascii_digit()))
    {
        let rest = &name[start..];
        let digits = |from: usize| rest.bytes().skip(from).take_while(u8::is_ascii_digit).count();
        let is_separator = |at: usize| matches!(rest.as_bytes().get(at), Some(b'-' | b'_' | b'.'));
        let date = match digits(0) {
            // The longer runs go on with a time of day.
            8 | 12 | 14 => format!("{}-{}-{}", &rest[..4], &rest[4..6], &rest[6..8]),
            4 if is_separator(4) && digits(5) == 2 && is_separator(7) && digits(8) == 2 => {
                format!("{}-{}-{}", &rest[..4], &rest[5..7], &rest[8..10])
            }
            _ => continue,
        };
        let is_plausible = ("1900".."2200").contains(&&date[..4]) && time_type(&date) == Some(ColumnType::Date);
        if is_plausible && !dates.contains(&date) {
            dates.push(date);
        }
    }
    dates
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn date_comes_from_the_name_or_else_the_nearest_folder() {
        for path in [
            "/2023-05-05/2024-01-31.csv",
            "/stock_20240131_part1.csv",
            "/20230505/dt=2024-01-31/part-00000001",
            "/库存2024_01_31.csv",
        ] {
            assert_eq!(date_of(Path::new(path)).unwrap(), "2024-01-31", "{path}");
        }
        for path in ["/orders.csv", "/20241331.csv", "/120240131.csv", "/20240101-20240131.csv"] {
            assert!(date_of(Path::new(path)).is_err(), "{path}");
        }
    }
}
