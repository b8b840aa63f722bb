//! The names to suggest when a function is not found.

use super::bare_name;

/// Only this many characters of a name are compared, since the time grows with their square.
const MAX_COMPARED: usize = 200;

/// The `count` different names that are nearest to `wanted`, the nearest first.
pub fn nearest_names<Name: AsRef<str> + Ord>(
    wanted: &str,
    names: impl IntoIterator<Item = Name>,
    count: usize,
) -> Vec<Name> {
    let mut ranked: Vec<(usize, Name)> = names
        .into_iter()
        .filter(|name| !name.as_ref().is_empty())
        .map(|name| (name_distance(wanted, name.as_ref()), name))
        .collect();
    ranked.sort();
    ranked.dedup();
    ranked.into_iter().take(count).map(|(_, name)| name).collect()
}

/// About how many edits turn `wanted` into `name`, ignoring case, arguments and scopes. A name
/// that contains `wanted` is nearer than any misspelling.
pub fn name_distance(wanted: &str, name: &str) -> usize {
    let wanted = comparable(wanted);
    let name = comparable(name);
    let unscoped = name.rsplit_once("::").map_or(name.as_str(), |(_, last)| last);
    let edits_to = |text| strsim::damerau_levenshtein(&wanted, text);
    let edits = edits_to(&name).min(edits_to(unscoped));
    if name.contains(&wanted) { edits.min(1) } else { edits + 1 }
}

fn comparable(name: &str) -> String {
    bare_name(name).to_lowercase().chars().take(MAX_COMPARED).collect()
}

#[test]
fn a_part_of_a_name_is_nearer_than_a_misspelling() {
    let names = ["main", "", "net::sevre(int)", "serve_request", "Serve", "Serve"];
    assert_eq!(nearest_names("serve", names, 3), ["Serve", "serve_request", "net::sevre(int)"]);
}
