//! Checks that each output is well formed, whatever names the input has.

use serde::de::IgnoredAny;

pub fn check_terminal(text: &str) {
    assert!(
        !text.contains(|character: char| character.is_control() && character != '\n'),
        "{text:?}"
    );
}

pub fn check_error(message: &str, input: &str) {
    assert!(message.starts_with(&format!("{input}: ")) && !message.contains('\n'), "{message:?}");
    check_terminal(message);
}

pub fn check_json(text: &str) {
    serde_json::from_str::<IgnoredAny>(text).unwrap_or_else(|error| panic!("{error} in {text}"));
}

pub fn check_svg(text: &str) {
    let picture =
        roxmltree::Document::parse(text).unwrap_or_else(|error| panic!("{error} in {text}"));
    let values =
        picture.descendants().flat_map(|node| node.attributes()).map(|attribute| attribute.value());
    for value in values {
        assert!(!value.contains("NaN") && !value.starts_with("inf"), "{value} in {text}");
    }
}

/// Every row of every table has as many cells as the row above it.
pub fn check_markdown(text: &str) {
    check_terminal(text);
    let cells = |row: &str| row.matches('|').count() - row.matches(r"\|").count();
    let lines: Vec<&str> = text.lines().collect();
    for rows in lines.windows(2).filter(|rows| rows.iter().all(|row| row.starts_with('|'))) {
        assert_eq!(cells(rows[0]), cells(rows[1]), "{rows:?}");
    }
}
