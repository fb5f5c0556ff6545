//! What a pointer can find in a plot.

use super::geometry::Place;
use crate::document::{THREE_DIGITS, html, with_interval};
use crate::stats::Estimate;
use crate::wording::printable;

const RADIUS: f64 = 9.0;

/// A marker, and what it stands for.
pub struct Target {
    pub(super) place: Place,
    pub(super) subject: String,
    pub(super) value: Estimate,
}

impl Target {
    /// An invisible circle, whose title a browser shows even without scripts.
    pub fn to_svg(&self) -> String {
        let Place { x, y } = self.place;
        let anchor = html::anchor(&self.subject);
        let name = html::escaped(&printable(&self.subject));
        let value = with_interval(self.value, THREE_DIGITS);
        format!(
            "<circle cx=\"{x:.0}\" cy=\"{y:.0}\" r=\"{RADIUS}\" fill-opacity=\"0\" \
             data-about=\"{anchor}\"><title>{name}: {value}</title></circle>\n"
        )
    }
}
