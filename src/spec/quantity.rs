//! Sizes, percentages and plain numbers as people type them.

use anyhow::{Context, Result, bail, ensure};

/// Each unit with its power of two, from the largest down.
const BINARY_UNITS: [(&str, u32); 3] = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
const TOKENS_PER_K: usize = 1024;
pub const MAX_TOKENS: usize = 1 << 24;

/// A size in bytes. Memory is sold in powers of two, so `8G`, `8GB`, `8GiB` and a bare `8` all
/// mean 8 GiB.
pub fn size(text: &str) -> Result<u64> {
    let remedy = || format!("`{text}` is not a size; write it like 900MiB, 7.5GiB or 8G");
    let trimmed = text.trim();
    ensure!(!trimmed.contains(','), remedy());
    let unit_start = trimmed.find(|c: char| c.is_ascii_alphabetic());
    let (number, unit) = trimmed.split_at(unit_start.unwrap_or(trimmed.len()));
    let spelled_out = format!("{}{}", number.trim(), binary_unit(unit));
    let bytes = parse_size::parse_size(spelled_out).ok();
    bytes.with_context(remedy)
}

/// The power-of-two unit that a typed one stands for.
fn binary_unit(typed: &str) -> String {
    match typed.to_ascii_lowercase().as_str() {
        "" => "GiB".into(),
        "b" => "B".into(),
        unit => {
            let prefix = unit.trim_end_matches('b').trim_end_matches('i');
            format!("{prefix}iB")
        }
    }
}

/// The shortest spelling that [`size`] reads back exactly.
pub fn exact_size(bytes: u64) -> String {
    for (unit, power) in BINARY_UNITS {
        if bytes.trailing_zeros() >= power {
            return format!("{}{unit}", bytes >> power);
        }
    }
    format!("{bytes}B")
}

/// A finite number of 0 or more.
pub fn non_negative(text: &str) -> Result<f64> {
    match text.trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => bail!("`{text}` is not a number of 0 or more; write it like 0.005"),
    }
}

/// A percentage: `10%` and `10` both give 10.
pub fn percent(text: &str) -> Result<f64> {
    let number = non_negative(text.trim().trim_end_matches('%')).ok();
    number.with_context(|| format!("`{text}` is not a percentage; write it like 10%"))
}

pub fn percent_up_to_100(text: &str) -> Result<f64> {
    let value = percent(text)?;
    ensure!(value <= 100.0, "`{text}` is above 100");
    Ok(value)
}

/// A lower limit on a scale of 0 to 100. A bare 0.99 is refused: it is most likely meant as 99%,
/// and would pass anything.
pub fn least_out_of_100(text: &str) -> Result<f64> {
    let value = percent_up_to_100(text)?;
    let looks_like_a_share = value > 0.0 && value <= 1.0 && !text.contains('%');
    if looks_like_a_share {
        // Times 100, rounded to six decimals so that no noise of the product shows.
        let meant = (value * 1e8).round() / 1e6;
        bail!(
            "this limit is on a scale of 0 to 100; \
             write {meant}% if that is what you mean, or else {value}%"
        );
    }
    Ok(value)
}

/// A number of tokens: `4096`, or `4K` for the same.
pub fn tokens(text: &str) -> Result<usize> {
    let trimmed = text.trim();
    let (digits, scale) = match trimmed.strip_suffix(['k', 'K']) {
        Some(digits) => (digits, TOKENS_PER_K),
        None => (trimmed, 1),
    };
    match digits.parse::<usize>() {
        Ok(count) if count <= MAX_TOKENS / scale => Ok(count * scale),
        _ => bail!("`{text}` is not a number of tokens up to 16M; write it like 4096 or 4K"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn sizes_read_as_typed() {
        for text in ["8", "8G", "8GB", "8gb", "8 GiB", "8192M", " 8192MiB "] {
            assert_eq!(size(text).unwrap(), 8 << 30, "{text}");
        }
        assert_eq!(size("7.5GiB").unwrap(), 15 << 29);
        for text in ["", "G", "-1G", "7,5G", "8 gigs", "99999999999T"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_number_of_tokens_takes_at_most_one_k() {
        for text in ["4096", "4k", " 4K "] {
            assert_eq!(tokens(text).unwrap(), 4096, "{text}");
        }
        for text in ["", "k", "4kk", "4Kk", "4.5k", "16385k"] {
            assert!(tokens(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(256))]
        #[test]
        fn exact_sizes_read_back(number in 1u64..100_000, shift in 0u32..35) {
            prop_assert_eq!(size(&exact_size(number << shift)).unwrap(), number << shift);
        }
    }
}
