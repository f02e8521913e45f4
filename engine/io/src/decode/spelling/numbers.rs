//! Numbers as people spell them: with a decimal comma, with their thousands set off, or with another kind of minus.

use std::borrow::Cow;

/// What sets off thousands whichever the decimal mark is.
const GAPS: [char; 6] = [' ', '\u{A0}', '\u{202F}', '\u{2009}', '\'', '’'];

/// The plain spelling of `text` if its decimal mark is `mark`.
pub(super) fn read(text: &str, mark: char) -> Option<Cow<'_, str>> {
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_plain =
        |text: &str| digits(text) || (mark == '.' && text.split_once('.').is_some_and(|(a, b)| digits(a) && digits(b)));
    if is_plain(text.strip_prefix('-').unwrap_or(text)) {
        return text.contains(|c: char| c.is_ascii_digit()).then_some(text.into());
    }
    // The full-width forms of ASCII are typed with a Chinese or Japanese keyboard.
    let narrow = |c: char| if ('！'..='～').contains(&c) { char::from((c as u32 - 0xFEE0) as u8) } else { c };
    let text: String = text.chars().map(narrow).map(|c| if c == '−' { '-' } else { c }).collect();
    let negative =
        text.strip_prefix('-').or(text.strip_suffix('-')).or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let unsigned = negative.or(text.strip_prefix('+')).unwrap_or(&text);
    let (numeral, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) =
        numeral.split_once(mark).map_or((numeral, None), |(whole, fraction)| (whole, Some(fraction)));
    let gap = whole.chars().find(|c| !c.is_ascii_digit());
    let groups: Vec<&str> = whole.split(|c| Some(c) == gap).collect();
    let is_grouped = match (gap, &groups[..]) {
        (None, _) => true,
        // In India the groups before the last have two digits.
        (Some(gap), [first, middle @ .., last]) => {
            (GAPS.contains(&gap) || matches!(gap, '.' | ','))
                && (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && (middle.iter().all(|group| group.len() == 3)
                    || (gap == ',' && middle.iter().all(|group| group.len() == 2)))
                && last.len() == 3
        }
        _ => false,
    };
    let is_sound = groups.iter().chain(&fraction).all(|part| digits(part))
        && numeral.contains(|c: char| c.is_ascii_digit())
        && (exponent.is_empty() || exponent[1..].parse::<i16>().is_ok());
    let sign = if negative.is_some() { "-" } else { "" };
    let point = if fraction.is_some() { "." } else { "" };
    (is_grouped && is_sound)
        .then(|| [sign, &groups.concat(), point, fraction.unwrap_or_default(), exponent].concat().into())
}

/// Whether text that reads as a number is as likely a code, a phone number, an IP address or a footnote.
pub(super) fn may_be_a_label(text: &str) -> bool {
    let unsigned = text.trim_start_matches(['-', '−']).as_bytes();
    text.starts_with('+')
        || text.parse::<std::net::Ipv4Addr>().is_ok()
        || (text.trim_start_matches('-').contains(['(', '-', ' ']) && !text.contains(['.', ',', 'e', 'E']))
        || matches!(unsigned, [b'0', b'0'..=b'9', ..])
}

/// Whether text is a number beside a sign for money or per cent.
pub(super) fn has_unit(text: &str) -> bool {
    let bare = text.trim_matches(['$', '€', '£', '¥', '￥', '₽', '元', '%', ' ', '\u{A0}']).replace("-$", "-");
    bare != text.trim() && ['.', ','].into_iter().any(|mark| read(&bare, mark).is_some())
}
