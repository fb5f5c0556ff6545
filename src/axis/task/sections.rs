//! The axis's table, sentences, plot, answers and frames.

use super::record::{Grade, ItemValues, Paired, TaskResult};
use crate::axis::degeneration::Counts;
use crate::axis::sections::{CurvePlot, side_columns, unit_rows};
use crate::axis::{AnswerPairs, Lineup, Named, NamedFrame, Results, Scope};
use crate::document::plot::{Lines, Plot, Tick};
use crate::document::{Block, Cell, Format, SideBySide, TWO_DIGITS, Version};
use crate::wording::{count, shortened};
use anyhow::Result;

const SIGNED: Format = |value| format!("{value:+.1}");
const TICK_CHARACTERS: usize = 16;

fn tasks_of(results: &Results) -> &[TaskResult] {
    results.task.ran().map_or(&[], |found| &found.tasks)
}

/// A row for each task of each candidate, and then what the table has no column for.
pub fn summary(lineup: &Lineup) -> Vec<Block> {
    let mut rows = Vec::new();
    let mut remarks = Vec::new();
    for side in &lineup.candidates {
        let name = if lineup.candidates.len() > 1 {
            side.name
        } else {
            ""
        };
        for task in tasks_of(side.results) {
            let of_floor = lineup.floor.and_then(|floor| {
                tasks_of(floor.results)
                    .iter()
                    .find(|other| other.name == task.name)
            });
            rows.push(row(name, task, of_floor));
            remarks.extend(remark(name, task));
        }
    }
    if rows.is_empty() {
        return Vec::new();
    }

    let head = [
        "Variant",
        "Task",
        "Right: the\nreference's, now",
        "Change in points\n(95% interval)",
        "Turned\nwrong",
        "Turned\nright",
        "McNemar\np",
        "Right answer's\nlog-probability",
        "Flips by\nrounding",
    ];
    let mut blocks = vec![Block::table(&head, rows)];
    if !remarks.is_empty() {
        blocks.push(Block::List(remarks));
    }
    blocks
}

fn row(variant: &str, task: &TaskResult, of_floor: Option<&TaskResult>) -> Vec<Cell> {
    let accuracy = &task.accuracy;
    let by_rounding =
        of_floor.map(|floor| format!("{} of {}", floor.accuracy.flips().count(), floor.items));
    vec![
        Cell::from(variant),
        Cell::from(&task.name),
        Cell::from(format!(
            "{} of {}, now {}",
            accuracy.right_reference, task.items, accuracy.right
        )),
        Cell::estimate(accuracy.change_pct, SIGNED),
        Cell::count(accuracy.right_to_wrong),
        Cell::count(accuracy.wrong_to_right),
        Cell::number(accuracy.mcnemar_p, TWO_DIGITS),
        Cell::estimate(task.log_prob_change, TWO_DIGITS),
        Cell::from(by_rounding.unwrap_or_default()),
    ]
}

fn remark(variant: &str, task: &TaskResult) -> Option<String> {
    let mut phrases = Vec::new();
    if let Some(reason) = &task.reason {
        phrases.push(format!("uninformative, since {reason}"));
    }
    if let Some(normalised) = &task.acc_norm {
        phrases.push(format!(
            "acc: {}; acc_norm: {}",
            in_percent(&task.accuracy),
            in_percent(normalised)
        ));
    }
    if let Some(valid) = &task.valid_json {
        let counts = Counts {
            reference: valid.right_reference,
            candidate: valid.right,
        };
        phrases.push(counts.in_words("valid JSON", valid.pairs));
    }
    if let Some(counts) = task.unreadable_calls {
        phrases.push(counts.in_words("calls that cannot be read", task.items));
    }
    phrases.extend(task.degeneration.iter().flat_map(|found| found.in_words()));

    let subject = match variant {
        "" => task.name.clone(),
        _ => format!("{variant} on {}", task.name),
    };
    (!phrases.is_empty()).then(|| format!("{subject}: {}.", phrases.join("; ")))
}

fn in_percent(paired: &Paired) -> String {
    format!(
        "{:.1}%, now {:.1}%",
        paired.accuracy_reference_pct.value, paired.accuracy_pct.value
    )
}

pub fn scope(scope: &Scope) -> Option<String> {
    let ran = scope
        .candidates
        .iter()
        .filter_map(|results| results.task.ran());
    let furthest = ran.max_by_key(|found| found.items())?;
    let in_words = |task: &TaskResult| {
        if task.items < task.items_held {
            format!(
                "{} of the {} items of {}",
                task.items, task.items_held, task.name
            )
        } else {
            format!("{} of {}", count(task.items, "item"), task.name)
        }
    };
    Some(Vec::from_iter(furthest.tasks.iter().map(in_words)).join(", "))
}

pub fn changes(lineup: &Lineup) -> Option<Plot> {
    let mut all_tasks = lineup.candidates.iter().map(|side| tasks_of(side.results));
    let tasks = all_tasks.find(|tasks| !tasks.is_empty())?;
    let tick = |(place, task): (u32, &TaskResult)| Tick {
        value: place.into(),
        label: shortened(&task.name, TICK_CHARACTERS),
    };
    let plot = CurvePlot {
        name: "task-accuracy",
        title: "Change in accuracy on each task",
        x_label: "task",
        y_label: "change against the reference (points)",
        how_to_read: "Below 0, this variant gets fewer right. Bars are 95% intervals: \
                      one that holds 0 shows no sure change.",
        axes: Lines {
            x_ticks: (0..).zip(tasks).map(tick).collect(),
            ..Lines::default()
        },
    };
    lineup.points_by_category(plot, |results| {
        let numbered = (0u32..).zip(&results.task.ran()?.tasks);
        Some(
            numbered
                .map(|(place, task)| (place.into(), task.accuracy.change_pct))
                .collect(),
        )
    })
}

/// Those that turned wrong come first.
pub fn flipped_answers(task: &TaskResult) -> AnswerPairs {
    let mut flipped = Vec::from_iter(task.per_item.iter().filter(|item| item.has_flipped()));
    flipped.sort_by_key(|item| item.grade == Grade::Right);
    AnswerPairs {
        title: format!("answers that flipped on {}", task.name),
        pairs: flipped.into_iter().filter_map(side_by_side).collect(),
    }
}

fn side_by_side(item: &ItemValues) -> Option<SideBySide> {
    let texts = item.texts.as_ref()?;
    let version = |side: &str, grade: Grade, text: &str| Version {
        title: format!("{side}: {}", grade.in_words()),
        text: text.into(),
    };
    Some(SideBySide {
        question: texts.question.clone(),
        note: format!(
            "Item {}. Right: {}",
            item.index.saturating_add(1),
            texts.expected
        ),
        versions: [
            version("Reference", item.grade_reference, &texts.answer_reference),
            version("Candidate", item.grade, &texts.answer),
        ],
    })
}

pub fn frame_of_tasks(sides: &[Named]) -> Result<NamedFrame> {
    let rows = unit_rows(sides, |results| Some(&results.task.ran()?.tasks));
    let frame = side_columns(&rows)
        .with("task", |row| row.unit.name.clone())
        .with("uninformative", |row| row.unit.reason.is_some())
        .with("items", |row| row.unit.items as u64)
        .estimate("accuracy_pct", |row| Some(row.unit.accuracy.accuracy_pct))
        .estimate("accuracy_reference_pct", |row| {
            Some(row.unit.accuracy.accuracy_reference_pct)
        })
        .estimate("change_pct", |row| Some(row.unit.accuracy.change_pct))
        .with("right_to_wrong", |row| {
            row.unit.accuracy.right_to_wrong as u64
        })
        .with("wrong_to_right", |row| {
            row.unit.accuracy.wrong_to_right as u64
        })
        .with("mcnemar_p", |row| row.unit.accuracy.mcnemar_p)
        .estimate("acc_norm_pct", |row| {
            Some(row.unit.acc_norm.as_ref()?.accuracy_pct)
        })
        .estimate("valid_json_pct", |row| {
            Some(row.unit.valid_json.as_ref()?.accuracy_pct)
        })
        .estimate("log_prob_change", |row| row.unit.log_prob_change)
        .frame()?;
    Ok(NamedFrame {
        name: "task-results",
        frame,
    })
}

struct ItemRow<'a> {
    side: Named<'a>,
    task: &'a str,
    item: &'a ItemValues,
}

pub fn frame_of_items(sides: &[Named]) -> Result<NamedFrame> {
    let mut rows = Vec::new();
    for &side in sides {
        for task in tasks_of(side.results) {
            rows.extend(task.per_item.iter().map(|item| ItemRow {
                side,
                task: &task.name,
                item,
            }));
        }
    }
    let frame = crate::document::frame::Columns::of(&rows)
        .with("name", |row| row.side.name.to_string())
        .with("label", |row| row.side.label.to_string())
        .with("task", |row| row.task.to_string())
        .with("index", |row| row.item.index as u64)
        .with("grade", |row| row.item.grade.name().to_string())
        .with("grade_reference", |row| {
            row.item.grade_reference.name().to_string()
        })
        .with("log_prob_change", |row| row.item.log_prob_change())
        .with("answer", |row| {
            Some(row.item.texts.as_ref()?.answer.clone())
        })
        .with("answer_reference", |row| {
            Some(row.item.texts.as_ref()?.answer_reference.clone())
        })
        .frame()?;
    Ok(NamedFrame {
        name: "task-items",
        frame,
    })
}
