//! Sizes, percentages and plain numbers as people type them.

use anyhow::{Context, Result, ensure};

/// Memory is sold in powers of two, so `8G`, `8GB`, `8GiB` and a bare `8` all mean 8 GiB.
pub fn size(text: &str) -> Result<u64> {
    let remedy = || format!("`{text}` is not a size; write it like 900MiB, 7.5GiB or 8G");
    let text = text.trim();
    ensure!(!text.contains(','), remedy());
    let number_end = text
        .find(|c: char| c.is_ascii_alphabetic())
        .unwrap_or(text.len());
    let (number, unit) = text.split_at(number_end);
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" => "GiB".into(),
        "b" => "B".into(),
        unit => format!("{}iB", unit.trim_end_matches('b').trim_end_matches('i')),
    };
    parse_size::parse_size(format!("{}{unit}", number.trim()))
        .ok()
        .with_context(remedy)
}

/// The shortest spelling that [`size`] reads back exactly.
pub fn exact_size(bytes: u64) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
    let whole = units
        .into_iter()
        .find(|(_, shift)| bytes.trailing_zeros() >= *shift);
    whole.map_or(format!("{bytes}B"), |(unit, shift)| {
        format!("{}{unit}", bytes >> shift)
    })
}

pub fn non_negative(text: &str) -> Result<f64> {
    let number = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|number| number.is_finite() && *number >= 0.0);
    number.with_context(|| format!("`{text}` is not a number of 0 or more; write it like 0.005"))
}

/// `10%` and `10` both give 10.
pub fn percent(text: &str) -> Result<f64> {
    non_negative(text.trim().trim_end_matches('%'))
        .ok()
        .with_context(|| format!("`{text}` is not a percentage; write it like 10%"))
}

pub fn percent_up_to_100(text: &str) -> Result<f64> {
    let value = percent(text)?;
    ensure!(value <= 100.0, "`{text}` is above 100");
    Ok(value)
}

/// A lower limit on a scale of 0 to 100. A bare 0.99 is most likely meant as 99%, and would pass anything.
pub fn least_out_of_100(text: &str) -> Result<f64> {
    let value = percent_up_to_100(text)?;
    let looks_like_a_share = value > 0.0 && value <= 1.0 && !text.contains('%');
    ensure!(
        !looks_like_a_share,
        "this limit is on a scale of 0 to 100; write {}% if that is what you mean, or else {value}%",
        (value * 1e8).round() / 1e6
    );
    Ok(value)
}

/// A number of tokens: `4096`, or `4K` for the same.
pub fn tokens(text: &str) -> Result<usize> {
    let digits = text.trim().trim_end_matches(['k', 'K']);
    let scale = if digits.len() + 1 == text.trim().len() {
        1024
    } else {
        1
    };
    let count = digits
        .parse::<usize>()
        .ok()
        .and_then(|count| count.checked_mul(scale));
    count.filter(|count| *count <= 1 << 24).with_context(|| {
        format!("`{text}` is not a number of tokens up to 16M; write it like 4096 or 4K")
    })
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

    proptest! {
        #![proptest_config(crate::seeded::cases(256))]
        #[test]
        fn exact_sizes_read_back(number in 1u64..100_000, shift in 0u32..35) {
            prop_assert_eq!(size(&exact_size(number << shift)).unwrap(), number << shift);
        }
    }
}
