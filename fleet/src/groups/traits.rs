//! Whether a cause is confined to one host, build, label or value of a note.

use funtrace_record::incidents::Incident;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::chance_of_all_among;

/// A trait that all of a cause's incidents have is pointed out if luck would do that less often than
/// this. The bar is low, because the reader is told how common the trait is elsewhere.
pub const MAX_CHANCE: f64 = 0.2;
/// An incident may have dozens of notes, and luck has a try with each.
const MAX_CHANCE_OF_NOTE: f64 = 0.05;
/// With no other cause to compare with, a note is pointed out if this many incidents agree in it.
const MIN_AGREEING_NOTES: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Host,
    Build,
    Label,
    Note,
}

/// One fact about where or for what an incident happened.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Trait {
    pub kind: Kind,
    /// Of the label or the note.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub value: String,
}

#[derive(Debug, Serialize)]
pub struct Confinement {
    #[serde(flatten)]
    pub to: Trait,
    /// The number of incidents of other causes that have the trait too.
    pub others: u64,
}

impl Trait {
    pub fn all_of(incident: &Incident) -> Vec<Trait> {
        let mut all = Vec::new();
        for (kind, value) in [(Kind::Host, &incident.host), (Kind::Build, &incident.build_id)] {
            if !value.is_empty() {
                all.push(Trait { kind, name: String::new(), value: value.clone() });
            }
        }
        for (kind, values) in [(Kind::Label, &incident.labels), (Kind::Note, &incident.notes)] {
            for (name, value) in values {
                all.push(Trait { kind, name: name.clone(), value: value.to_string() });
            }
        }
        all
    }
}

/// The number of incidents that have each trait.
#[derive(Default)]
pub struct TraitCounts(FxHashMap<Trait, u64>);

impl TraitCounts {
    pub fn add(&mut self, traits: &[Trait]) {
        for one in traits {
            *self.0.entry(one.clone()).or_default() += 1;
        }
    }

    /// Those of the traits that `count` incidents have in common which set them apart from the rest.
    pub fn confinements(&self, common: &[Trait], count: u64, total: u64) -> Vec<Confinement> {
        let is_notable = |one: &&Trait| {
            let chance = chance_of_all_among(count, self.0[*one], total);
            match one.kind {
                Kind::Note if count == total => count >= MIN_AGREEING_NOTES,
                Kind::Note => chance <= MAX_CHANCE_OF_NOTE,
                Kind::Host | Kind::Build | Kind::Label => chance <= MAX_CHANCE,
            }
        };
        let notable = common.iter().filter(|_| count > 1).filter(is_notable);
        notable.map(|one| Confinement { to: one.clone(), others: self.0[one] - count }).collect()
    }
}
