//! The report on which experts fire for each topic.

use crate::document::plot::{Body, Heat, Plot};
use crate::document::{Block, Cell, ONE_DECIMAL};
use crate::generate::profile::Profile;

const MOST_MAPS: usize = 24;

pub fn blocks(profile: &Profile) -> Vec<Block> {
    let rows = profile.firing.iter().map(|(topic, firing)| {
        let mut counts: Vec<u64> = firing.values().flatten().copied().collect();
        counts.sort_unstable_by(|a, b| b.cmp(a));
        let share = |part: usize| {
            Cell::number(
                100.0 * counts[..counts.len() / part].iter().sum::<u64>() as f64
                    / counts.iter().sum::<u64>().max(1) as f64,
                ONE_DECIMAL,
            )
        };
        vec![
            topic.into(),
            Cell::count(counts.iter().filter(|count| **count > 0).count()),
            share(4),
            share(2),
        ]
    });
    let mut blocks = vec![
        Block::table(
            &[
                "Topic",
                "Experts\nthat fired",
                "Uses in the busiest\nquarter %",
                "In the busiest\nhalf %",
            ],
            rows,
        ),
        Block::Note(format!(
            "The classifier routes {:.0}% of the prompts to their own topic when it is built without them.",
            100.0 * profile.held_out_accuracy
        )),
    ];
    for (index, (topic, firing)) in profile.firing.iter().enumerate().take(MOST_MAPS) {
        let shares = |counts: &Vec<u64>| {
            let tokens = counts.iter().sum::<u64>().max(1) as f64 / profile.experts_used as f64;
            counts
                .iter()
                .map(|&uses| (Some(uses as f64 / tokens), String::new()))
                .collect()
        };
        let heat = Heat {
            columns: (0..firing.values().map(Vec::len).max().unwrap_or(0))
                .map(|expert| expert.to_string())
                .collect(),
            rows: firing.keys().map(usize::to_string).collect(),
            cells: firing.values().map(shares).collect(),
            ends: ["never".into(), "for every token".into()],
        };
        blocks.push(Block::Plot(Plot::new(
            &format!("experts-{}", index + 1),
            format!("Which experts fire: {topic}"),
            ["expert", "layer"],
            "Darker experts are chosen for more tokens.",
            Body::Heat(heat),
        )));
    }
    blocks
}
