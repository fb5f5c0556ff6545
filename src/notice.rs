//! Progress, notes and warnings. All of it goes to stderr, and bars only to a terminal.

use crate::wording::printable_lines;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

static BARS_HIDDEN: AtomicBool = AtomicBool::new(false);

pub fn hide_bars() {
    BARS_HIDDEN.store(true, Ordering::Relaxed);
}

pub fn note(text: impl AsRef<str>) {
    // A closed stderr must not end a run.
    let _ = writeln!(std::io::stderr(), "{}", printable_lines(text.as_ref()));
}

/// Each warning is shown once, though a run gives it as it starts and its record holds it again.
pub fn warn(text: impl AsRef<str>) {
    static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let text = text.as_ref();
    if SHOWN
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(text.into())
    {
        note(format!("warning: {text}"));
    }
}

pub fn work_bar(title: &str, total: u64) -> ProgressBar {
    bar(title, total, "{msg} {wide_bar} {percent:>3}% ETA {eta:<4}")
}

pub fn byte_bar(title: &str, total: u64) -> ProgressBar {
    bar(
        title,
        total,
        "{msg} {wide_bar} {bytes}/{total_bytes} ETA {eta:<4}",
    )
}

fn bar(title: &str, total: u64, template: &str) -> ProgressBar {
    let bar = if BARS_HIDDEN.load(Ordering::Relaxed) {
        ProgressBar::hidden()
    } else {
        ProgressBar::new(total)
    }
    .with_style(ProgressStyle::with_template(template).expect("the bar templates are valid"))
    .with_message(crate::wording::printable(title))
    .with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}
