//! `refract quantize`: choosing a type for each tensor by what it costs in KLD.
//!
//! `parts` lists the tensors that can change. `sensitivity` probes what rounding each one costs,
//! and `errors` says how that scales from type to type. `search` spends a budget where it saves
//! most, `correction` probes the result again, and `workshop` measures whole files and keeps the
//! best. `job` checks what was asked, `forecast` and `room` size it, and `running` carries it out.

mod budget;
mod correction;
mod costs;
mod errors;
mod fitting;
mod forecast;
mod job;
mod judge;
mod ledger;
mod options;
mod parts;
mod prober;
mod record;
mod room;
mod running;
mod search;
mod sensitivity;
mod stock;
mod tensor_store;
mod texts;
mod workshop;
mod writing;

pub use forecast::Forecast;
pub use job::Job;
pub use options::{Goal, Options, ProbeChoice, Rounding};
pub use record::{MadeBy, ProbeUnit, Quantization, QuantizedFile, Sensitivity, TensorCost};
pub use running::Made;
