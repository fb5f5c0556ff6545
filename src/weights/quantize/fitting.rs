//! From the costs of whole layers and whole roles to a cost for each tensor.

use std::collections::BTreeMap;

/// The fit settles in far fewer.
const ROUNDS: usize = 50;

/// Tensors, by their indices, and what rounding all of them together cost.
pub struct Total {
    pub members: Vec<usize>,
    pub cost: f64,
}

/// Costs that are a factor of the layer times a factor of the role, and add up to both kinds of
/// total as far as those agree. This is iterative proportional fitting; the roles have the last
/// word.
pub fn fit(layers: &[Total], roles: &[Total]) -> BTreeMap<usize, f64> {
    let members = roles.iter().flat_map(|role| &role.members);
    let mut costs: BTreeMap<usize, f64> = members.map(|&member| (member, 1.0)).collect();
    for _ in 0..ROUNDS {
        for total in layers.iter().chain(roles) {
            let fitted: f64 = total.members.iter().map(|member| costs[member]).sum();
            for member in &total.members {
                costs
                    .entry(*member)
                    .and_modify(|cost| *cost *= total.cost / fitted);
            }
        }
    }
    costs
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded::cases(64))]
        #[test]
        fn a_product_of_factors_is_recovered(
            of_layers in prop::collection::vec(0.01f64..10.0, 2..8),
            of_roles in prop::collection::vec(0.01f64..10.0, 2..6),
        ) {
            let width = of_roles.len();
            let true_cost = |tensor: usize| of_layers[tensor / width] * of_roles[tensor % width];
            let total_where = |belongs: &dyn Fn(usize) -> bool| {
                let members: Vec<usize> =
                    (0..of_layers.len() * width).filter(|&tensor| belongs(tensor)).collect();
                let cost = members.iter().map(|&tensor| true_cost(tensor)).sum();
                Total { members, cost }
            };
            let layers: Vec<Total> = (0..of_layers.len())
                .map(|layer| total_where(&|tensor| tensor / width == layer))
                .collect();
            let roles: Vec<Total> = (0..width)
                .map(|role| total_where(&|tensor| tensor % width == role))
                .collect();

            for (tensor, cost) in fit(&layers, &roles) {
                prop_assert!((cost / true_cost(tensor) - 1.0).abs() < 1e-9);
            }
        }
    }
}
