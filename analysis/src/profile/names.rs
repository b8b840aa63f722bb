//! Interned text.

use std::ops::Index;

use super::IndexSet;

/// A text in [`Names`]. The default is the empty text, which stands for "unknown".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub u32);

impl Name {
    pub const UNKNOWN: Name = Name(0);
}

#[derive(Clone, Debug)]
pub struct Names(IndexSet<Box<str>>);

impl Default for Names {
    fn default() -> Names {
        Names(IndexSet::from_iter(["".into()]))
    }
}

impl Names {
    pub fn intern(&mut self, text: &str) -> Name {
        Name(self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.into()).0) as u32)
    }

    pub fn intern_bytes(&mut self, bytes: &[u8]) -> Name {
        // Checking for valid text first is faster than the lossy conversion.
        match str::from_utf8(bytes) {
            Ok(text) => self.intern(text),
            Err(_) => self.intern(&String::from_utf8_lossy(bytes)),
        }
    }

    pub fn find(&self, text: &str) -> Option<Name> {
        self.0.get_index_of(text).map(|index| Name(index as u32))
    }

    /// Every text, in the order of their `Name`s.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|text| &**text)
    }
}

impl Index<Name> for Names {
    type Output = str;

    fn index(&self, name: Name) -> &str {
        &self.0[name.0 as usize]
    }
}

/// Splits `function (file:line)`, as funtrace, VizTracer and py-spy write names.
pub fn split_location(name: &str) -> Option<(&str, &str, u32)> {
    let (rest, line) = name.strip_suffix(')')?.rsplit_once(':')?;
    let line = line.parse().ok()?;
    // Both the function and the path may hold parentheses of their own.
    let mut depth = 0;
    let open = rest.bytes().rposition(|byte| {
        depth += i64::from(byte == b')') - i64::from(byte == b'(');
        depth < 0
    })?;
    Some((rest[..open].strip_suffix(' ')?, &rest[open + 1..], line))
}

#[test]
fn locations_are_split_from_names() {
    assert_eq!(
        split_location("f(int (*)()) (/a (copy)/b.c:7)"),
        Some(("f(int (*)())", "/a (copy)/b.c", 7))
    );
    assert_eq!(split_location("f(a::b)"), None);
    assert_eq!(split_location("f(x:1)"), None);
}
