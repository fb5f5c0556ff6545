//! The command as its users run it, through real llama.cpp. One binary, since each links llama.cpp again.

mod corpus;
mod data;
mod errors;
mod evidence;
mod figures;
mod formats;
mod fuzz;
mod gate;
mod hub;
mod import;
mod kv;
mod layouts;
mod manual;
mod models;
mod outputs;
mod paging;
mod programs;
mod reports;
mod sandbox;
mod score;
mod serve;
mod slurm;
mod sweep;
mod templates;
mod ternary;
