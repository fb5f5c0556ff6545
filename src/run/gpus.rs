//! Gives each worker one GPU of its own, under `--jobs`.

use serde::{Deserialize, Serialize};

/// The start of a device's name, and the variable with which its library hides the others.
const SELECTORS: [(&str, &str); 3] = [
    ("CUDA", "CUDA_VISIBLE_DEVICES"),
    ("ROCm", "HIP_VISIBLE_DEVICES"),
    ("Vulkan", VULKAN_SELECTOR),
];
/// Its numbers count devices that llama.cpp skips too, so they cannot be told from the names.
const VULKAN_SELECTOR: &str = "GGML_VK_VISIBLE_DEVICES";

/// GPUs that round alike, of which a worker sees one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoneGpus {
    variable: String,
    /// Its value for each. There are at least two.
    values: Vec<String>,
}

impl LoneGpus {
    /// From the GPUs that llama.cpp finds, each as `name: description`. `None` unless several are
    /// like the first, and can be chosen.
    pub fn among(gpus: &[String], inherited: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let (name, model) = gpus.first()?.split_once(": ")?;
        let (_, variable) = SELECTORS
            .iter()
            .find(|(start, _)| name.starts_with(start))?;
        let all_values = match inherited(variable) {
            Some(list) => Vec::from_iter(list.split(',').map(|value| value.trim().to_string())),
            None if *variable == VULKAN_SELECTOR => return None,
            None => Vec::from_iter((0..gpus.len()).map(|number| number.to_string())),
        };
        let is_alike = |gpu: &String| {
            gpu.split_once(": ")
                .is_some_and(|(_, other)| other == model)
        };
        let alike = gpus.iter().zip(all_values).filter(|(gpu, _)| is_alike(gpu));
        let values = Vec::from_iter(alike.map(|(_, value)| value));
        (values.len() > 1).then(|| Self {
            variable: variable.to_string(),
            values,
        })
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// The variable and its value, for the worker in this seat.
    pub fn selection(&self, seat: usize) -> (String, String) {
        (
            self.variable.clone(),
            self.values[seat % self.values.len()].clone(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(gpus: &[&str], inherited: Option<&str>) -> Vec<String> {
        let gpus = Vec::from_iter(gpus.iter().map(ToString::to_string));
        LoneGpus::among(&gpus, |_| inherited.map(String::from))
            .map_or(Vec::new(), |lone| lone.values)
    }

    #[test]
    fn only_equal_cards_that_can_be_chosen_are_shared_out() {
        let mixed = ["CUDA0: A100", "CUDA1: T4", "CUDA2: A100"];
        assert_eq!(values(&mixed, None), ["0", "2"]);
        assert_eq!(values(&mixed, Some("5, 6,GPU-7")), ["5", "GPU-7"]);
        assert!(values(&mixed[..2], None).is_empty());

        let vulkan = ["Vulkan0: Arc", "Vulkan1: Arc"];
        assert!(values(&vulkan, None).is_empty());
        assert_eq!(values(&vulkan, Some("1,2")), ["1", "2"]);
    }
}
