//! Each axis turns a backend's raw measurements into its part of the record.

pub mod doubts;
pub mod haystack;
pub mod kld;
mod kld_breakdown;
pub mod material;
pub mod needle;
pub mod perturb;
pub mod perturbation;
mod preparing;
pub mod trajectory;

pub use material::Material;
pub use preparing::{Host, Inputs, Prepared, prepare};

use crate::input::Pieces;
use crate::record::{Axis, Band, Candidate, Scores, pairing};
use crate::spec::settings::Settings;

/// What every axis needs to know of the run.
#[derive(Clone, Copy)]
pub struct Basis<'a> {
    pub material: &'a Material,
    pub pieces: &'a Pieces,
    pub settings: &'a Settings,
}

impl Basis<'_> {
    fn scores(&self) -> Scores {
        Scores::current(self.settings.seed)
    }
}

pub fn add_composite(candidate: &mut Candidate, basis: Basis) {
    candidate.composite = basis.scores().composite(candidate);
    candidate.band = candidate
        .composite
        .map(|composite| Band::of(composite.value));
}

pub fn add_floor_multiples(candidate: &mut Candidate, floor: &Candidate) {
    if let (Axis::Ok(kld), Some(floor)) = (&mut candidate.kld, floor.kld.ok()) {
        kld.floor_multiple = pairing::floor_multiple(kld, floor);
    }
    if let (Axis::Ok(trajectory), Some(floor)) = (&mut candidate.trajectory, floor.trajectory.ok())
    {
        trajectory.floor_multiple = pairing::decode_floor_multiple(trajectory, floor);
    }
}
