//! Several names in a sentence.

/// `a, b and c`. Empty if there are no items.
pub fn joined_with_and(items: &[String]) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}
