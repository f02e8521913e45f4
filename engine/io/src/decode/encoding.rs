//! Finds the encoding of a text file.

use std::io::{self, BufRead, BufReader, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, GBK, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1251, WINDOWS_1252};
use lalian::internal::quoted;
use lalian::{Error, Result};

const CHUNK_BYTES: usize = 256 << 10;
/// This many bytes outside ASCII tell apart even the encodings that are not usual here.
const AMPLE_EVIDENCE_BYTES: usize = 200;

pub(super) fn named(name: &str) -> Result<&'static Encoding> {
    let label = match name.to_ascii_lowercase().replace('_', "-").as_str() {
        "utf-8-sig" => "utf-8".into(),
        "cp936" => "gbk".into(),
        "cp932" | "shift-jis" => "sjis".into(),
        "latin-1" => "latin1".into(),
        other => other.replace("utf-16-", "utf-16").replace("utf16", "utf-16"),
    };
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::invalid(format_args!(
            "{} is not an encoding: use a name such as utf-8, utf-16, gbk or windows-1251",
            quoted(name)
        ))
    })
}

/// What the first bytes prove: a byte order mark, or the zeros of UTF-16 in every other byte.
pub(super) fn of_head(head: &[u8]) -> Option<&'static Encoding> {
    let zeros = |parity: usize| head.iter().skip(parity).step_by(2).filter(|&&byte| byte == 0).count();
    Encoding::for_bom(head).map(|found| found.0).or(match (zeros(0), zeros(1)) {
        (even, odd) if odd > 4 * even && odd > head.len() / 16 + 2 => Some(UTF_16LE),
        (even, odd) if even > 4 * odd && even > head.len() / 16 + 2 => Some(UTF_16BE),
        _ => None,
    })
}

/// The lines that are not all ASCII in the first chunk that has any.
pub(super) fn sample(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut reader = BufReader::with_capacity(CHUNK_BYTES, reader);
    while let ascii @ [_, ..] = reader.fill_buf()?
        && ascii.is_ascii()
    {
        let len = ascii.len();
        reader.consume(len);
    }
    let mut chunk = Vec::new();
    reader.by_ref().take(2 * CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
    reader.take(CHUNK_BYTES as u64).read_until(b'\n', &mut chunk)?;
    Ok(chunk.split_inclusive(|&byte| byte == b'\n').filter(|line| !line.is_ascii()).flatten().copied().collect())
}

/// `known` are texts, such as column names, that the file is likely to hold. `Err` is a guess that is too weak to use.
pub(super) fn guess(sample: &[u8], known: &[&str]) -> Result<&'static Encoding, &'static Encoding> {
    let mut sound = 0;
    let mut broken = 0;
    for chunk in sample.utf8_chunks() {
        sound += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        broken += usize::from(!chunk.invalid().is_empty());
    }
    // UTF-8 with a few bad bytes is damaged UTF-8. Read as anything else, all its other letters would change.
    if sound >= broken {
        return Ok(UTF_8);
    }
    let decoded = |encoding: &'static Encoding| encoding.decode_without_bom_handling_and_without_replacement(sample);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, true);
    let guess = detector.guess(None, Utf8Detection::Deny);
    let usual = [GBK, WINDOWS_1251, WINDOWS_1252];
    let holds_known =
        |text: &str| known.iter().any(|name| !name.is_ascii() && text.to_lowercase().contains(&name.to_lowercase()));
    if let Some(proven) =
        usual.into_iter().chain([guess]).find(|&candidate| decoded(candidate).is_some_and(|text| holds_known(&text)))
    {
        return Ok(proven);
    }
    // Western text has no long run of accented letters, and any bytes at all pass for it.
    let has_run = sample.windows(5).any(|run| run.iter().all(|byte| !byte.is_ascii()));
    match usual.into_iter().find(|&candidate| decoded(candidate).is_some() && decoded(candidate) == decoded(guess)) {
        Some(candidate) if candidate == WINDOWS_1252 && has_run => Err(candidate),
        Some(candidate) => Ok(candidate),
        None if sample.iter().filter(|byte| !byte.is_ascii()).count() >= AMPLE_EVIDENCE_BYTES => Ok(guess),
        None => Err(guess),
    }
}
