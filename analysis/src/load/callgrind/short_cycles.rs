//! Cancelling cycles by walking them, which is the quickest way while they are short.

use super::flow::Call;

#[derive(Clone, Copy)]
enum Visit {
    NotVisited,
    /// The function is on the search path, at this depth.
    OnPath(usize),
    Done,
}

/// Cancels the cycles that the search in [`super::flow`] would, and in the same order. It leaves the
/// rest once it has walked `steps` calls.
pub fn cancel(calls: &mut [Vec<Call>], mut steps: usize) {
    let mut visits = vec![Visit::NotVisited; calls.len()];
    // For each function, the call that the search follows next.
    let mut next_call = vec![0; calls.len()];
    let mut path = Vec::new();
    for start in 0..calls.len() {
        if let Visit::NotVisited = visits[start] {
            visits[start] = Visit::OnPath(0);
            path.push(start);
        }
        while let Some(&function) = path.last() {
            let Some(call) = calls[function].get(next_call[function]) else {
                visits[function] = Visit::Done;
                path.pop();
                continue;
            };
            match visits[call.callee] {
                _ if call.is_cancelled => next_call[function] += 1,
                Visit::Done => next_call[function] += 1,
                Visit::NotVisited => {
                    visits[call.callee] = Visit::OnPath(path.len());
                    path.push(call.callee);
                }
                Visit::OnPath(depth) => {
                    let Some(left) = steps.checked_sub(path.len() - depth) else { return };
                    steps = left;
                    let broken = depth + cancel_cycle(calls, &next_call, &path[depth..]);
                    for member in path.drain(broken + 1..) {
                        visits[member] = Visit::NotVisited;
                    }
                }
            }
        }
    }
}

/// Returns the position in `cycle` of the function whose call was cancelled.
fn cancel_cycle(calls: &mut [Vec<Call>], next_call: &[usize], cycle: &[usize]) -> usize {
    let cost_at = |position: usize| calls[cycle[position]][next_call[cycle[position]]].cost;
    let broken = (0..cycle.len()).rev().min_by_key(|&position| cost_at(position)).unwrap_or(0);
    let cheapest = cost_at(broken);
    for &member in cycle {
        calls[member][next_call[member]].cost -= cheapest;
    }
    calls[cycle[broken]][next_call[cycle[broken]]].is_cancelled = true;
    broken
}
