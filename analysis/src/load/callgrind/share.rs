//! Dividing a function's costs among its callers, so that the shares add up exactly.

use crate::Cost;

/// The part of one cost that one caller gets.
pub struct Share {
    pub cost_index: usize,
    pub caller_index: usize,
    pub amount: Cost,
}

/// Divides each cost among the callers in proportion to their `weights`, which are sorted from the
/// largest.
///
/// Shares of `min_share` or less would only multiply the tree's nodes. Those, and the rounding
/// remainders, go to callers that still have capacity.
pub fn divide_proportionally(mut costs: Vec<Cost>, weights: &[f64], min_share: f64) -> Vec<Share> {
    let total_weight: f64 = weights.iter().sum();
    let cost_per_weight = costs.iter().copied().sum::<Cost>().to_f64() / total_weight;
    let mut capacities: Vec<f64> = weights.iter().map(|weight| weight * cost_per_weight).collect();
    let mut shares = Vec::new();
    for (cost_index, remainder) in costs.iter_mut().enumerate() {
        let cost = remainder.to_f64();
        let proportions = weights.iter().map(|weight| cost * weight / total_weight);
        let large = proportions.take_while(|&proportion| proportion > min_share);
        for (caller_index, proportion) in large.enumerate() {
            let amount = Cost::from(proportion as u64).min(*remainder);
            *remainder -= amount;
            capacities[caller_index] -= amount.to_f64();
            shares.push(Share { cost_index, caller_index, amount });
        }
    }
    shares.extend(divide_sequentially(&costs, &capacities));
    shares
}

/// Gives the costs to one caller until it has its proportion of their sum, and then to the next.
/// This splits as few of the costs as possible.
pub fn divide_sequentially(costs: &[Cost], weights: &[f64]) -> Vec<Share> {
    let total_cost = costs.iter().copied().sum::<Cost>().to_f64();
    let total_weight = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let mut shares = Vec::new();
    let mut given = Cost::ZERO;
    // The callers are served backwards, so that the first one takes the rounding remainder.
    let mut caller_index = weights.len() - 1;
    let mut weight_so_far = weights[caller_index];
    for (cost_index, &cost) in costs.iter().enumerate() {
        let mut remainder = cost;
        while !remainder.is_zero() {
            let due = Cost::from((weight_so_far / total_weight * total_cost).round() as u64);
            let capacity = (due - given).max(Cost::ZERO);
            let amount = if caller_index == 0 { remainder } else { remainder.min(capacity) };
            if !amount.is_zero() {
                shares.push(Share { cost_index, caller_index, amount });
            }
            remainder -= amount;
            given += amount;
            if !remainder.is_zero() {
                caller_index -= 1;
                weight_so_far += weights[caller_index];
            }
        }
    }
    shares
}
