//! Parsers for options' values.

use crate::support::output;
use indicatif::BinaryBytes;
use std::ops::RangeInclusive;
use std::time::Duration;

/// `7`, `2-9` or `5-`.
pub fn range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.is_empty() { Ok(u64::MAX) } else { last.parse() };
    match (first.parse(), last) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write a number such as 7, or a rising range such as 2-9 or 5-".into()),
    }
}

pub fn show_range(range: &RangeInclusive<u64>) -> String {
    match (*range.start(), *range.end()) {
        (first, u64::MAX) => format!("{first}-"),
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    }
}

/// `30`, `0.5` or `30s`.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let time = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.filter(|time| !time.is_zero()).ok_or("write a number of seconds above zero, such as 30")
}

/// `5%` or `0.1%`.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').and_then(|number| number.parse().ok());
    number
        .filter(|&number| number > 0.0 && number <= 100.0)
        .ok_or("write a share above 0% and up to 100%, such as 5%")
}

/// The format of an answer.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Plain {
    Text,
    Json,
}

impl Plain {
    pub fn print(self, answer: &(impl serde::Serialize + std::fmt::Display)) -> anyhow::Result<()> {
        output::write_to(None, |out| {
            match self {
                Plain::Text => write!(out, "{answer}")?,
                Plain::Json => output::json(answer, out)?,
            }
            Ok(())
        })
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn address(text: &str) -> Result<u64, String> {
    text.strip_prefix("0x")
        .map_or(text.parse(), |digits| u64::from_str_radix(digits, 16))
        .map_err(|_| format!("`{text}` is not a number such as 416 or 0x1a0"))
}

/// `ADDRESS`, `ADDRESS+BYTES` or `FIRST-LAST`.
pub fn addresses(text: &str) -> Result<std::ops::Range<u64>, String> {
    let range = match (text.split_once('+'), text.split_once('-')) {
        (Some((start, bytes)), _) => address(start)?..address(start)?.saturating_add(address(bytes)?),
        (_, Some((first, last))) => address(first)?..address(last)?.saturating_add(1),
        _ => address(text)?..address(text)?.saturating_add(1),
    };
    if range.is_empty() { Err("the range is empty".into()) } else { Ok(range) }
}

/// Bytes, with an optional K, M, G or T, each 1024 times the last.
pub fn size(text: &str, allowed: RangeInclusive<u64>) -> Result<u64, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|letter| ["", "B", "IB"].iter().any(|ending| unit == format!("{letter}{ending}")));
    let (Ok(number), Some(power)) = (digits.trim().parse::<f64>(), power) else {
        return Err("write a size such as 500M or 2G".into());
    };
    let bytes = (number * 1024f64.powi(power as i32)) as u64;
    if bytes < *allowed.start() {
        return Err(format!("the least is {}", BinaryBytes(*allowed.start())));
    }
    if bytes > *allowed.end() {
        return Err(format!("the most is {}", BinaryBytes(*allowed.end())));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_range_reads_back_as_it_is_shown(first in 0..9u64, last in prop_oneof![0..9u64, Just(u64::MAX)]) {
            prop_assert_eq!(range(&show_range(&(first..=last))).ok(), (first <= last).then_some(first..=last));
        }
    }

    #[test]
    fn sizes_take_binary_units() {
        let parse = |text| size(text, 1..=1 << 40).ok();
        assert_eq!(["7", "4k", "1.5MiB", "2 GB"].map(parse), [7, 4096, 3 << 19, 2 << 30].map(Some));
        assert_eq!(["", "G", "-1", "2T", "3 parsecs"].map(parse), [None; 5]);
    }
}
