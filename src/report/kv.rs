//! Reports on a KV cache.

use crate::document::plot::{Body, Heat, Lines, Plot, Series};
use crate::document::{
    BYTES, Block, Cell, FIVE_DIGITS, ONE_DECIMAL, THREE_DIGITS, TWO_DIGITS, WHOLE, with_interval,
};
use crate::kv_state::attribution::Attribution;
use crate::kv_state::shape::CacheShape;
use crate::kv_state::tensors::{LayerDifference, SIDES};
use crate::kv_state::ttft;
use crate::wording::count;

const MOST_RANKED: usize = 12;

pub fn shape(shape: &CacheShape) -> Vec<Block> {
    let kind = [
        (
            shape.mla,
            " It uses MLA, so it caches one compressed row in place of K and V.",
        ),
        (
            shape.recurrent,
            " It keeps recurrent state, which does not grow with the tokens.",
        ),
    ];
    let mut blocks = vec![Block::Lead(format!(
        "{}, {}.{}",
        shape.architecture,
        count(shape.layers, "layer"),
        kind.iter()
            .filter(|kind| kind.0)
            .map(|kind| kind.1)
            .collect::<String>()
    ))];
    let Some(sections) = &shape.sections else {
        blocks.push(Block::Text("Its metadata does not say which layers have a cache or a window, and this llama.cpp cannot load it to find out.".into()));
        return blocks;
    };
    let known = |value: Option<u64>| value.map_or("unknown".into(), |value| value.to_string());
    let rows = sections.iter().map(|section| {
        let mut heads: Vec<String> = section.kv_heads.iter().copied().map(known).collect();
        heads.truncate(if heads.iter().all(|found| *found == heads[0]) {
            1
        } else {
            heads.len()
        });
        let window = if section.sliding {
            known(section.window_tokens)
        } else {
            String::new()
        };
        vec![
            section.name().into(),
            Cell::count(section.layers.len()),
            heads.join(",").into(),
            known(section.k_head_size).into(),
            known(section.v_head_size).into(),
            window.into(),
        ]
    });
    let sizes: Vec<_> = sections
        .iter()
        .map(|section| section.bytes_per_token())
        .collect();
    let head: Vec<String> = ["K and V type".to_string()]
        .into_iter()
        .chain(
            sections
                .iter()
                .map(|section| format!("Bytes a token\n({})", section.name())),
        )
        .collect();
    let by_type = crate::ggml::KV_TYPES
        .iter()
        .enumerate()
        .map(|(index, name)| {
            [name.into()]
                .into_iter()
                .chain(sizes.iter().map(|sizes| {
                    sizes[index]
                        .1
                        .map_or("n/a".into(), |bytes| Cell::count(bytes as usize))
                }))
                .collect()
        });
    if !sections.is_empty() {
        blocks.push(Block::table(
            &[
                "Section",
                "Layers",
                "KV heads",
                "K head size",
                "V head size",
                "Window",
            ],
            rows,
        ));
        blocks.push(Block::table(
            &head.iter().map(String::as_str).collect::<Vec<_>>(),
            by_type,
        ));
    }
    blocks
}

pub fn differences(found: &[LayerDifference]) -> Vec<Block> {
    let rows = found.chunk_by(|a, b| a.layer == b.layer).map(|sides| {
        let cells = sides.iter().flat_map(|side| {
            let worst = side
                .heads
                .iter()
                .enumerate()
                .filter_map(|(head, found)| Some((head, found.as_ref()?.relative_error)))
                .max_by(|a, b| a.1.total_cmp(&b.1));
            [
                Cell::number(side.whole.relative_error, THREE_DIGITS),
                Cell::number(side.whole.cosine, FIVE_DIGITS),
                worst.map_or(Cell::default(), |(head, error)| {
                    format!("{head}: {}", THREE_DIGITS(error)).into()
                }),
            ]
        });
        [Cell::count(sides[0].layer)]
            .into_iter()
            .chain(cells)
            .collect()
    });
    let mut blocks = vec![Block::table(
        &[
            "Layer",
            "K relative\nerror",
            "K\ncosine",
            "K worst\nhead",
            "V relative\nerror",
            "V\ncosine",
            "V worst\nhead",
        ],
        rows,
    )];
    let of_side = |side| found.iter().filter(move |found| found.side == side);
    let series = SIDES
        .map(|side| {
            Series::line(
                side.to_uppercase(),
                of_side(side).map(|found| (found.layer as f64, found.whole.relative_error)),
            )
        })
        .into();
    let reading = "The first layer shows the type's own rounding; later ones add what the earlier errors caused.";
    blocks.push(Block::Plot(Plot::new(
        "kv-diff",
        "The cache's error by layer",
        ["layer", "relative error"],
        reading,
        Body::Lines(Lines {
            series,
            whole_x: true,
            ..Lines::default()
        }),
    )));
    for side in SIDES {
        let error = |found: &LayerDifference, head: usize| {
            found
                .heads
                .get(head)
                .copied()
                .flatten()
                .map(|found| found.relative_error)
        };
        let heads = of_side(side)
            .map(|found| found.heads.len())
            .max()
            .unwrap_or(0);
        let most = of_side(side)
            .flat_map(|found| (0..heads).filter_map(|head| error(found, head)))
            .fold(0.0, f64::max);
        let heat = Heat {
            columns: of_side(side).map(|found| found.layer.to_string()).collect(),
            rows: (0..heads).map(|head| head.to_string()).collect(),
            cells: (0..heads)
                .map(|head| {
                    of_side(side)
                        .map(|found| {
                            (
                                error(found, head).map(|error| error / most.max(1e-30)),
                                String::new(),
                            )
                        })
                        .collect()
                })
                .collect(),
            ends: ["0".into(), THREE_DIGITS(most)],
        };
        blocks.push(Block::Plot(Plot::new(
            &format!("kv-diff-{side}"),
            format!(
                "Relative error of {} by layer and head",
                side.to_uppercase()
            ),
            ["layer", "KV head"],
            "Darker is further from the reference.",
            Body::Heat(heat),
        )));
    }
    blocks
}

pub fn attribution(found: &Attribution) -> Vec<Block> {
    let total: f64 = found.layers.iter().map(|cost| cost.mean_kld.value).sum();
    let rows = found.layers.iter().take(MOST_RANKED).map(|cost| {
        vec![
            Cell::count(cost.layer),
            cost.side.to_uppercase().into(),
            Cell::estimate(cost.mean_kld, THREE_DIGITS),
            Cell::number(found.floor.value, THREE_DIGITS),
            Cell::number(100.0 * cost.mean_kld.value / total, ONE_DECIMAL),
        ]
    });
    let series = SIDES.map(|side| {
        Series::line(
            side.to_uppercase(),
            found
                .layers
                .iter()
                .filter(|cost| cost.side == side)
                .map(|cost| (cost.layer as f64, cost.mean_kld.value)),
        )
    });
    let lines = Lines {
        series: series.into(),
        log_y: true,
        whole_x: true,
        floor: Some(found.floor.value).filter(|floor| *floor > 0.0),
        ..Lines::default()
    };
    vec![
        Block::Heading("Which layers need more bits (simulated)".into()),
        Block::table(
            &[
                "Layer",
                "Side",
                "Simulated mean KLD\n(95% interval)",
                "Floor",
                "Share of\nthe sum %",
            ],
            rows,
        ),
        Block::Note(format!(
            "The costliest of {}, each rounded alone in an f16 cache, on {}. All at once, simulated: {}; the real cache: {}.",
            found.layers.len(),
            count(found.chunks, "chunk"),
            with_interval(found.all_layers, THREE_DIGITS),
            with_interval(found.real, THREE_DIGITS)
        )),
        Block::Plot(Plot::new(
            "kv-attribution",
            "KLD from rounding one layer alone (simulated)",
            ["layer", "mean KLD (nats, log scale)"],
            "The highest points gain most from more bits.",
            Body::Lines(lines),
        )),
    ]
}

pub fn first_token(rows: &[ttft::Row]) -> Vec<Block> {
    let table = rows.iter().map(|row| {
        vec![
            (&row.kv).into(),
            Cell::count(row.tokens),
            Cell::number(row.state_bytes as f64, BYTES),
            Cell::number(row.cold_ms, WHOLE),
            Cell::number(row.restored_ms, ONE_DECIMAL),
            Cell::number(row.speedup, TWO_DIGITS),
        ]
    });
    let series = rows.chunk_by(|a, b| a.kv == b.kv).flat_map(|rows| {
        let line = |way, time: fn(&ttft::Row) -> f64| {
            Series::line(
                format!("{} {way}", rows[0].kv),
                rows.iter().map(|row| (row.tokens as f64, time(row))),
            )
        };
        [
            line("cold", |row| row.cold_ms),
            line("restored", |row| row.restored_ms),
        ]
    });
    let reading = "Medians. Restoring includes the checksum and reading the file, which is in the page cache.";
    vec![
        Block::table(
            &[
                "K/V",
                "Tokens",
                "State",
                "Cold\nms",
                "Restored\nms",
                "Times\nfaster",
            ],
            table,
        ),
        Block::Note(reading.into()),
        Block::Plot(Plot::new(
            "ttft",
            "Time to the first new token",
            ["prompt (tokens)", "milliseconds (log scale)"],
            reading,
            Body::Lines(Lines {
                series: series.collect(),
                log_y: true,
                whole_x: true,
                ..Lines::default()
            }),
        )),
    ]
}
