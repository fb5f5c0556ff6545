//! The report on which experts fire for each topic.

use crate::document::plot::{Body, Heat, HeatCell, Plot};
use crate::document::{Block, Cell, Document, ONE_DECIMAL};
use crate::generate::profile::{Firing, Profile};
use crate::generate::topics::Route;

/// Topics beyond this many get a row in the table, but no heat map.
const MOST_MAPS: usize = 24;

/// A table of how each topic's uses are spread over the experts, then a heat map for each topic.
pub fn document(profile: &Profile) -> Document {
    let accuracy = format!(
        "The classifier routes {:.0}% of the prompts to their own topic \
         when it is built without them.",
        100.0 * profile.held_out_accuracy
    );
    let lead = "Give this profile to `refract chat` or `refract serve` with --profile and --ram, to \
                have each topic's experts read first.";
    let mut blocks = vec![
        Block::Lead(lead.into()),
        spread_table(profile),
        Block::Note(accuracy),
    ];
    if profile.firing_by_topic.len() > MOST_MAPS {
        blocks.push(Block::Note(format!(
            "Only the first {MOST_MAPS} topics have a map."
        )));
    }
    let mapped_topics = profile.firing_by_topic.iter().take(MOST_MAPS);
    for (index, (topic, firing)) in mapped_topics.enumerate() {
        blocks.push(Block::Plot(Plot::new(
            &format!("experts-{}", index + 1),
            format!("Which experts fire: {topic}"),
            ["expert", "layer"],
            "Darker experts are chosen for more tokens.",
            Body::Heat(heat_map(firing, profile.experts_per_token)),
        )));
    }
    Document {
        title: format!("Which experts of {} fire", profile.model_name),
        blocks,
    }
}

/// One line on the topic that a query was given, and why.
pub fn route_document(route: &Route) -> Document {
    let reason = if route.reason.is_empty() {
        "no word speaks for any topic".into()
    } else {
        format!("because of: {}", route.reason.join(", "))
    };
    let line = format!(
        "{} (confidence {:.2}), {reason}",
        route.topic, route.confidence
    );
    Document {
        title: "Topic".into(),
        blocks: vec![Block::Text(line)],
    }
}

fn spread_table(profile: &Profile) -> Block {
    let headings = [
        "Topic",
        "Experts\nthat fired",
        "Uses in the busiest\nquarter %",
        "In the busiest\nhalf %",
    ];
    let rows = profile
        .firing_by_topic
        .iter()
        .map(|(topic, firing)| spread_row(topic, firing));
    Block::table(&headings, rows)
}

fn spread_row(topic: &str, firing: &Firing) -> Vec<Cell> {
    let mut busiest_first: Vec<u64> = firing.values().flatten().copied().collect();
    busiest_first.sort_unstable_by(|a, b| b.cmp(a));
    let experts = busiest_first.len();
    let fired = busiest_first.iter().filter(|&&uses| uses > 0).count();
    let all_uses = total_uses(&busiest_first);
    let share_of_busiest = |count: usize| {
        let uses: u64 = busiest_first[..count].iter().sum();
        Cell::number(100.0 * uses as f64 / all_uses, ONE_DECIMAL)
    };
    vec![
        topic.into(),
        Cell::count(fired),
        share_of_busiest(experts / 4),
        share_of_busiest(experts / 2),
    ]
}

/// For each layer and expert, the share of tokens for which the expert was chosen.
fn heat_map(firing: &Firing, experts_per_token: u64) -> Heat {
    let experts = firing.values().map(Vec::len).max().unwrap_or(0);
    let mut cells = Vec::new();
    for counts in firing.values() {
        let tokens = total_uses(counts) / experts_per_token as f64;
        let unlabelled_share = |&uses: &u64| HeatCell::without_text(Some(uses as f64 / tokens));
        cells.push(counts.iter().map(unlabelled_share).collect());
    }
    Heat {
        columns: (0..experts).map(|expert| expert.to_string()).collect(),
        rows: firing.keys().map(usize::to_string).collect(),
        cells,
        ends: ["never".into(), "for every token".into()],
    }
}

/// The sum of the counts, or 1 if there are no uses, so that it can be divided by.
fn total_uses(counts: &[u64]) -> f64 {
    counts.iter().sum::<u64>().max(1) as f64
}
