//! Progress, notes and warnings. All of it goes to stderr, and bars only to a terminal.

use crate::wording::printable_lines;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

static BARS_HIDDEN: AtomicBool = AtomicBool::new(false);

pub fn hide_bars() {
    BARS_HIDDEN.store(true, Ordering::Relaxed);
}

pub fn note(text: impl AsRef<str>) {
    // A closed stderr must not end a run.
    let _ = writeln!(std::io::stderr(), "{}", printable_lines(text.as_ref()));
}

pub fn warn(text: impl AsRef<str>) {
    note(format!("warning: {}", text.as_ref()));
}

pub fn work_bar(title: &str, total: u64) -> ProgressBar {
    bar(title, total, "{msg} {wide_bar} {percent:>3}% ETA {eta:<4}")
}

pub fn byte_bar(title: &str, total: u64) -> ProgressBar {
    bar(title, total, "{msg} {wide_bar} {bytes}/{total_bytes} ETA {eta:<4}")
}

fn bar(title: &str, total: u64, template: &str) -> ProgressBar {
    let bar =
        if BARS_HIDDEN.load(Ordering::Relaxed) { ProgressBar::hidden() } else { ProgressBar::new(total) }
            .with_style(ProgressStyle::with_template(template).expect("the bar templates are valid"))
            .with_message(crate::wording::printable(title))
            .with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}
