//! Numbers as spreadsheets write them, in any locale.

use crate::Cost;

/// Reads `1234.5`, `1,234.5`, `1.234,5`, `1 234` and `2,19511E+11`. `has_decimal_comma` settles
/// `1,234` and `1.234`.
pub fn parse_number(text: &str, has_decimal_comma: bool) -> Option<Cost> {
    let text = text.replace([' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}'], "");
    let (likely_decimal, likely_grouping) = if has_decimal_comma { (',', '.') } else { ('.', ',') };
    let plain = without_groups(&text, likely_grouping, likely_decimal)
        .or_else(|| without_groups(&text, likely_decimal, likely_grouping))?;
    Cost::parse(plain.as_bytes())
}

/// Rewrites a number with a decimal point and no thousands separators. Returns `None` if it is not
/// valid with these two separators.
fn without_groups(text: &str, grouping: char, decimal: char) -> Option<String> {
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let mut groups = whole.trim_start_matches(['-', '+']).split(grouping);
    let has_digits = |group: &str, min_digits| {
        (min_digits..=3).contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    let (first, last) = (groups.next()?, groups.next_back());
    // India groups all but the last three digits in twos.
    let is_grouped_well = last.is_none_or(|last| {
        has_digits(first, 1)
            && !first.starts_with('0')
            && groups.all(|group| has_digits(group, 2))
            && has_digits(last, 3)
    });
    (is_grouped_well && !fraction.contains([grouping, decimal]))
        .then(|| text.replace(grouping, "").replace(decimal, "."))
}

#[test]
fn numbers_are_read_in_any_locale() {
    let cases = [
        ("1,234", false, "1234"),
        ("1,234", true, "1.234"),
        ("1.234", true, "1234"),
        ("56.78", true, "56.78"),
        ("56,78", false, "56.78"),
        ("1.234.567,5", true, "1234567.5"),
        ("1.234.567", false, "1234567"),
        ("1,234,567.5", false, "1234567.5"),
        ("1,234.5", true, "1234.5"),
        ("12,34,567", false, "1234567"),
        ("1\u{a0}234", true, "1234"),
        ("1’234", true, "1234"),
        ("2,19511E+11", true, "219511000000"),
        ("1.2E3", true, "1200"),
        ("-123,456", false, "-123456"),
        ("-0,125", false, "-0.125"),
    ];
    for (text, has_decimal_comma, expected) in cases {
        assert_eq!(parse_number(text, has_decimal_comma).unwrap().to_string(), expected, "{text}");
    }
    for text in ["1,2,3", "1.5,25.0", "1,5.2"] {
        assert_eq!(parse_number(text, false), None, "{text}");
    }
}
