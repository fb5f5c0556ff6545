//! A published scale for KLD, for readers who have none.
//!
//! The figures are those of llama.cpp's `tools/perplexity/README.md`, for Llama 3 8B on WikiText-2,
//! without an importance matrix.

pub struct Mark {
    quant: &'static str,
    pub kld: f64,
}

/// From the closest up.
pub const MARKS: [Mark; 5] = [
    Mark {
        quant: "q8_0",
        kld: 0.0014,
    },
    Mark {
        quant: "q6_K",
        kld: 0.0055,
    },
    Mark {
        quant: "q4_K_M",
        kld: 0.031,
    },
    Mark {
        quant: "q3_K_M",
        kld: 0.1,
    },
    Mark {
        quant: "q2_K",
        kld: 0.45,
    },
];

pub const DEFINITION: &str =
    "KLD is how far a variant's predictions are from the reference's; 0 is no change.";

/// A sentence for a KLD beyond that of the quant which most people run.
pub fn caution(kld: f64) -> Option<String> {
    let [.., usual, _, _] = &MARKS;
    (kld > usual.kld).then(|| {
        format!(
            "That is more than {} costs Llama 3 8B: take it only if you need the room.",
            usual.quant
        )
    })
}

/// What KLD is, and the whole scale.
pub fn explanation() -> String {
    let marks = MARKS.map(|mark| format!("{} at {}", mark.kld, mark.quant));
    format!(
        "{DEFINITION} For scale, llama.cpp's perplexity README gives the weights of Llama 3 8B {}.",
        marks.join(", ")
    )
}
