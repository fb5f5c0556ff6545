//! The command as its users run it, through real llama.cpp. One binary, since each links llama.cpp again.

mod data;
mod formats;
mod fuzz;
mod gate;
mod kv;
mod manual;
mod models;
mod paging;
mod programs;
mod reports;
mod sandbox;
mod score;
mod serve;
mod sweep;
mod ternary;
