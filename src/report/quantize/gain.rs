//! The sentence that says what a file gained over stock, in quality and in speed.

use super::{STOCK_GROUP, stock_name};
use crate::axis::kld::pairing;
use crate::document::{THREE_DIGITS, TWO_DECIMALS, interval, with_interval};
use crate::record::{Candidate, Record};
use crate::stats::Estimate;
use crate::weights::quantize::{MadeBy, QuantizedFile};
use crate::wording::size;

/// Sizes that differ by less than this share are called the same.
const SAME_SIZE_SHARE: f64 = 0.005;

/// `None` if the file was not scored.
pub fn sentence(record: &Record, file: &QuantizedFile) -> Option<String> {
    let ours = candidate_named(record, &file.name)?;
    let kld = ours.mean_kld()?;
    let mut sentence = format!("{} ({})", file.name, size(file.bytes));
    match stock_to_beat(record, file).filter(|_| !file.is_stock()) {
        Some(stock) => sentence += &format!(" {}", against(ours, stock)?),
        None => {
            if file.made_by == MadeBy::StockWon {
                sentence += &format!(
                    " is stock {}, which the search did not beat. It",
                    file.preset
                );
            }
            sentence += &format!(" has a mean KLD of {}.", with_interval(kld, THREE_DIGITS));
        }
    }
    if let Some(limit) = file.max_kld {
        let relation = if kld.high() <= limit {
            "under"
        } else {
            "not surely under"
        };
        sentence += &format!(" That KLD is {relation} the limit of {limit}.");
    }
    Some(sentence)
}

fn candidate_named<'a>(record: &'a Record, name: &str) -> Option<&'a Candidate> {
    record
        .candidates
        .iter()
        .find(|candidate| candidate.name == name)
}

/// The preset that the search was held against, or else the nearest that was scored.
fn stock_to_beat<'a>(record: &'a Record, file: &QuantizedFile) -> Option<&'a Candidate> {
    let checked = file
        .check
        .as_ref()
        .and_then(|check| check.stock_preset.as_ref());
    let named = checked.and_then(|preset| candidate_named(record, &stock_name(preset)));
    let nearest = || {
        let candidates = record.candidates.iter();
        let stocks = candidates.filter(|one| one.group.as_deref() == Some(STOCK_GROUP));
        stocks.min_by_key(|stock| weight_bytes(stock).unwrap_or(0).abs_diff(file.bytes))
    };
    named
        .or_else(nearest)
        .filter(|stock| stock.mean_kld().is_some())
}

fn weight_bytes(candidate: &Candidate) -> Option<u64> {
    Some(candidate.effective.as_ref()?.weight_bytes)
}

fn against(ours: &Candidate, stock: &Candidate) -> Option<String> {
    let klds = format!(
        "{} against {}",
        THREE_DIGITS(ours.mean_kld()?.value),
        THREE_DIGITS(stock.mean_kld()?.value)
    );
    let name = &stock.name;
    let quality = match pairing::ratio(ours.kld()?, stock.kld()?) {
        Some(Estimate {
            value,
            ci95: Some(ends),
        }) if ends[1] < 1.0 || ends[0] > 1.0 => format!(
            "has {value:.2} times the mean KLD of {name} ({klds}; 95% interval {})",
            interval(ends, TWO_DECIMALS)
        ),
        _ => format!("cannot be told from {name} in mean KLD ({klds})"),
    };
    let mut text = format!(
        "{quality} {}",
        size_relation(weight_bytes(ours)?, weight_bytes(stock)?)
    );
    if let (Some(our_speed), Some(stock_speed)) = (ours.decode_speed(), stock.decode_speed()) {
        text += &format!(", and {}", speed_relation(our_speed, stock_speed));
    }
    Some(text + ".")
}

fn size_relation(ours: u64, stock: u64) -> String {
    let change = ours as f64 / stock as f64 - 1.0;
    if change.abs() < SAME_SIZE_SHARE {
        return "at the same size".into();
    }
    let direction = if change > 0.0 { "more" } else { "fewer" };
    format!("with {:.1}% {direction} bytes", 100.0 * change.abs())
}

fn speed_relation(ours: Estimate, stock: Estimate) -> String {
    let rates = format!(
        "{} against {} tokens a second",
        THREE_DIGITS(ours.value),
        THREE_DIGITS(stock.value)
    );
    if ours.low() <= stock.high() && stock.low() <= ours.high() {
        return format!("its decoding speed cannot be told from stock's ({rates})");
    }
    let change = ours.value / stock.value - 1.0;
    let direction = if change > 0.0 { "faster" } else { "slower" };
    format!("decodes {:.0}% {direction} ({rates})", 100.0 * change.abs())
}
