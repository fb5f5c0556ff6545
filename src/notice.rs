//! Progress, notes and warnings. All of it goes to stderr, and bars only to a terminal.

use crate::wording::{printable, printable_lines};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

static BARS_HIDDEN: AtomicBool = AtomicBool::new(false);

/// From now on, new progress bars are not drawn.
pub fn hide_bars() {
    BARS_HIDDEN.store(true, Ordering::Relaxed);
}

/// Prints a line for the user, with any control characters spelled out.
pub fn note(text: impl AsRef<str>) {
    // A closed stderr must not end a run.
    let _ = writeln!(std::io::stderr(), "{}", printable_lines(text.as_ref()));
}

/// As [`note`], unless this line has been printed that way before.
pub fn note_once(text: impl AsRef<str>) {
    static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let text = text.as_ref();
    let is_new = SHOWN
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(text.into());
    if is_new {
        note(text);
    }
}

/// Prints a warning once: a run gives its warnings as it starts, and its record holds them again.
pub fn warn(text: impl AsRef<str>) {
    note_once(format!("warning: {}", text.as_ref()));
}

pub fn warn_all(warnings: &[String]) {
    for warning in warnings {
        warn(warning);
    }
}

/// A progress bar that shows a percentage. It clears itself when dropped.
pub fn work_bar(title: &str, total: u64) -> ProgressBar {
    let template = "{msg} {wide_bar} {percent:>3}% ETA {eta:<4}";
    bar(title, total, template)
}

/// A progress bar that shows bytes. It clears itself when dropped.
pub fn byte_bar(title: &str, total: u64) -> ProgressBar {
    let template = "{msg} {wide_bar} {bytes}/{total_bytes} ETA {eta:<4}";
    bar(title, total, template)
}

fn bar(title: &str, total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the bar templates are valid");
    let plain = if BARS_HIDDEN.load(Ordering::Relaxed) {
        ProgressBar::hidden()
    } else {
        ProgressBar::new(total)
    };
    let bar = plain
        .with_style(style)
        .with_message(printable(title))
        .with_finish(ProgressFinish::AndClear);
    // Draws it now, before the first step is done.
    bar.tick();
    bar
}
