//! Sharing costs out among vessels, in few pieces and with no unit lost.

use crate::Cost;

/// How much goes from one of the amounts to one of the vessels.
pub struct Piece {
    pub amount: usize,
    pub vessel: usize,
    pub share: Cost,
}

/// Gives each vessel its proportion of each amount where that is more than `smallest`, and pours
/// the crumbs into the room that is left. `rooms` has the largest first.
pub fn share_out(mut amounts: Vec<Cost>, rooms: &[f64], smallest: f64) -> Vec<Piece> {
    let all_room: f64 = rooms.iter().sum();
    let scale = amounts.iter().copied().sum::<Cost>().to_f64() / all_room;
    let mut rooms_left: Vec<f64> = rooms.iter().map(|room| room * scale).collect();
    let mut pieces = Vec::new();
    for (index, amount) in amounts.iter_mut().enumerate() {
        let whole = amount.to_f64();
        let shares = rooms.iter().map(|room| whole * room / all_room);
        for (vessel, share) in shares.take_while(|&share| share > smallest).enumerate() {
            let share = Cost::from(share as u64).min(*amount);
            *amount -= share;
            rooms_left[vessel] -= share.to_f64();
            pieces.push(Piece { amount: index, vessel, share });
        }
    }
    pieces.extend(pour(&amounts, &rooms_left));
    pieces
}

/// Pours the amounts, one after another, into vessels that fill in proportion to their `rooms`.
pub fn pour(amounts: &[Cost], rooms: &[f64]) -> Vec<Piece> {
    let whole = amounts.iter().copied().sum::<Cost>().to_f64();
    let all_room = rooms.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let (mut pieces, mut poured) = (Vec::new(), Cost::ZERO);
    // The first vessel comes last, and takes what rounding left over.
    let mut vessel = rooms.len() - 1;
    let mut room_so_far = rooms[vessel];
    for (index, &amount) in amounts.iter().enumerate() {
        let mut left = amount;
        while !left.is_zero() {
            let due = Cost::from((room_so_far / all_room * whole).round() as u64);
            let share = if vessel == 0 { left } else { left.min((due - poured).max(Cost::ZERO)) };
            pieces.extend((!share.is_zero()).then_some(Piece { amount: index, vessel, share }));
            (left, poured) = (left - share, poured + share);
            if !left.is_zero() {
                vessel -= 1;
                room_so_far += rooms[vessel];
            }
        }
    }
    pieces
}
