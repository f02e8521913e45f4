//! Dates and times as people spell them.

use jiff::fmt::strtime::BrokenDownTime;
use lalian::internal::time_type;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Clone, Copy, PartialEq)]
enum Part<'a> {
    Digits(&'a str),
    Month(usize),
}

fn take_while<'a>(rest: &mut &'a str, test: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|c| !test(c)).unwrap_or(rest.len()));
    taken
}

fn take_part<'a>(rest: &mut &'a str) -> Option<Part<'a>> {
    match take_while(rest, |c| c.is_ascii_digit()) {
        "" => {
            let word = take_while(rest, |c| c.is_ascii_alphabetic()).to_ascii_lowercase();
            let is_it =
                |month: &&str| word == *month || word == month[..3] || (word == "sept" && month.starts_with("sept"));
            MONTHS.iter().position(is_it).map(|index| Part::Month(index + 1))
        }
        digits => Some(Part::Digits(digits)),
    }
}

fn small(digits: &str) -> Option<usize> {
    digits.parse().ok().filter(|_| digits.len() <= 2)
}

/// A time of day, and any zone after it, in the plain spelling.
pub(super) fn read_time(text: &str) -> Option<String> {
    let mut rest = text;
    let hour = small(take_while(&mut rest, |c| c.is_ascii_digit()))?;
    let clock = take_while(&mut rest, |c| c.is_ascii_digit() || ":.,".contains(c)).replace(',', ".");
    let rest = rest.trim_start();
    let (hour, zone) = match rest.split_at_checked(2).map(|(half, zone)| (half.to_ascii_lowercase(), zone)) {
        Some((half, zone)) if (1..=12).contains(&hour) && (half == "am" || half == "pm") => {
            (hour % 12 + if half == "pm" { 12 } else { 0 }, zone)
        }
        _ => (hour, rest),
    };
    clock.starts_with(':').then(|| format!("{hour:02}{clock}{zone}"))
}

fn with_time(date: String, rest: &str) -> Option<String> {
    let moment = match rest.trim_start_matches([' ', ',', 'T']) {
        "" => date,
        time if time.len() < rest.len() => format!("{date} {}", read_time(time)?),
        _ => return None,
    };
    time_type(&moment).map(|_| moment)
}

/// The plain spelling of `text`. `day_first` settles `03/04/2024`; with dots the day is always first.
pub(super) fn read(text: &str, day_first: bool) -> Option<String> {
    use Part::{Digits, Month};
    let mut rest = text;
    let first = take_part(&mut rest)?;
    if let Digits(run) = first
        && run.len() == 8
    {
        return with_time(format!("{}-{}-{}", &run[..4], &run[4..6], &run[6..]), rest);
    }
    let mut next = || Some((take_while(&mut rest, |c| " ,./-年月".contains(c)), take_part(&mut rest)?));
    let (gap, second) = next()?;
    let (next_gap, third) = next()?;
    let is_regular = gap == next_gap && matches!(gap, "/" | "-" | "." | ". ");
    let (year, month, day) = match (first, second, third) {
        (Digits(year), Digits(month), Digits(day))
            if year.len() == 4 && (is_regular || (gap, next_gap) == ("年", "月")) =>
        {
            (year, small(month)?, day)
        }
        (Digits(day), Digits(month), Digits(year)) if is_regular && (day_first || gap.starts_with('.')) => {
            (year, small(month)?, day)
        }
        (Digits(month), Digits(day), Digits(year)) if is_regular => (year, small(month)?, day),
        (Digits(year), Month(month), Digits(day)) if year.len() == 4 => (year, month, day),
        (Digits(day), Month(month), Digits(year)) | (Month(month), Digits(day), Digits(year)) => (year, month, day),
        _ => return None,
    };
    let rest = rest.strip_prefix('日').unwrap_or(rest);
    with_time(format!("{year}-{month:02}-{:02}", small(day)?), rest)
}

/// The plain spelling of `text`, which is spelled as `format` says, with any time of day after that.
pub(super) fn read_as(text: &str, format: &str) -> Option<String> {
    let (parts, len) = BrokenDownTime::parse_prefix(format, text).ok()?;
    let date = parts.to_date().ok()?.to_string();
    let rest = text.get(len..)?;
    if parts.hour().is_none() {
        return with_time(date, rest);
    }
    let offset = parts.offset().map(|_| parts.to_string("%:z")).transpose().ok()?;
    with_time(date, &format!(" {}{}{rest}", parts.to_time().ok()?, offset.unwrap_or_default()))
}
