//! Seeded mutations of sound inputs. A parser may refuse any of them, but must neither panic nor
//! hang. Where several parsers share an input, each runs even if another has refused it.

mod driver;
mod mutation;

mod flags;
mod import;
mod models;
mod names;
mod programs;
mod questions;
mod servers;
mod stored;
mod texts;
