//! Every released family of tiny models, through the commands that measure.

use crate::sandbox::*;

#[test]
fn answers_end_at_different_steps() {
    for family in Family::RELEASED {
        let sandbox = Sandbox::with(of_family(family));
        let record = sandbox.json(&format!(
            "score -m m.gguf -t 1 --axes trajectory --n-predict 48 --no-floor --candidate {Q4}"
        ));
        let prompts = &record["candidates"][0]["trajectory"]["per_prompt"];
        let mut steps = column(prompts, "reference_steps");
        steps.sort_by_key(|steps| steps.as_u64());
        steps.dedup();
        assert!(steps.len() >= 5, "{family:?}: {steps:?}");
    }
}
