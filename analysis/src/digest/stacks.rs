//! The hottest functions in sampled stacks.

use std::cmp::Reverse;

use serde::Serialize;

use super::smallest_by_key;
use crate::profile::{EventId, IndexMap, Name};
use crate::{CallTree, Cost, Profile};

/// Stands for the outer frames that a sampler could not reach.
const TRUNCATED: &str = "[truncated]";

#[derive(Debug, Default, Serialize)]
pub struct Stacks {
    pub samples: f64,
    pub truncated_percent: f64,
    #[serde(rename = "self")]
    pub by_self: Vec<Share>,
    #[serde(rename = "total")]
    pub by_total: Vec<Share>,
}

#[derive(Debug, Serialize)]
pub struct Share {
    pub name: String,
    pub percent: f64,
}

#[derive(Default)]
struct Costs {
    own: Cost,
    total: Cost,
    in_complete_stacks: Cost,
}

impl Stacks {
    pub fn new(profile: Profile, top: usize) -> Stacks {
        if profile.events().len() == 0 {
            return Stacks::default();
        }
        let tree = CallTree::new(profile);
        let event = EventId::default();
        let profile = tree.profile();
        let mut functions: IndexMap<Name, Costs> = IndexMap::default();
        let mut truncated = Cost::ZERO;
        let mut is_complete = true;
        tree.visit(
            |node| tree.function(node),
            |node, function, outer_call| {
                if profile[node].parent.is_none() {
                    is_complete = &profile[function] != TRUNCATED;
                    if !is_complete {
                        truncated += tree.total(node, event);
                        return;
                    }
                }
                let costs = functions.entry(function).or_default();
                costs.own += profile.self_cost(node, event);
                let total = if outer_call.is_none() { tree.total(node, event) } else { Cost::ZERO };
                costs.total += total;
                costs.in_complete_stacks += if is_complete { total } else { Cost::ZERO };
            },
        );
        let all = profile.total(event);
        let percent = |cost: Cost| cost.percent_of(all).unwrap_or(0.0);
        let hottest = |measure: &dyn Fn(&Costs) -> Cost| {
            let costs =
                functions.iter().map(|(&name, costs)| (Reverse(measure(costs)), &profile[name]));
            let costs = smallest_by_key(
                costs.filter(|(cost, _)| !cost.0.is_zero()).collect(),
                top,
                |&key| key,
            );
            let share = |(Reverse(cost), name): (_, &str)| Share {
                name: name.to_owned(),
                percent: percent(cost),
            };
            costs.into_iter().map(share).collect()
        };
        let is_everywhere =
            |costs: &Costs| all > truncated && costs.in_complete_stacks == all - truncated;
        Stacks {
            samples: all.to_f64(),
            truncated_percent: percent(truncated),
            by_self: hottest(&|costs| costs.own),
            by_total: hottest(&|costs| if is_everywhere(costs) { Cost::ZERO } else { costs.total }),
        }
    }
}
