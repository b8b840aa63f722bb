//! Property tests of the name parser, on generated C++ names and on arbitrary text.

use proptest::prelude::*;
use proptest::sample::select;

use super::parse::parse;
use super::{FunctionName, Pattern, abbreviate, bare_name};

const OPERATORS: [&str; 9] = ["()", "[]", "<", "<<", "<=>", ">", ">>=", "->", "&"];
const ENDINGS: [&str; 5] = ["", " const", " const &&", " [clone .part.0]", " const (a (2)/b.cc:7)"];

/// Text that is rich in the characters that the parser acts on.
const ANY_TEXT: &str = r"(operator|::|\.part\.0| const|\[abi:| \[clone |[<>()\[\] aé…-]){0,24}";

/// A C++ function's name, in the pieces that it is made from.
#[derive(Clone, Debug)]
struct CppName {
    /// The scopes and then the function, each with its template arguments.
    path: Vec<(String, String)>,
    parameters: String,
    ending: &'static str,
}

impl CppName {
    fn whole(&self) -> String {
        self.written(0, |_| true) + &self.parameters + self.ending
    }

    /// The path from position `first` on, with only some of its template arguments.
    fn written(&self, first: usize, has_arguments: impl Fn(usize) -> bool) -> String {
        let path = self.path.iter().enumerate().skip(first).map(|(index, (name, arguments))| {
            if has_arguments(index) { format!("{name}{arguments}") } else { name.clone() }
        });
        path.collect::<Vec<_>>().join("::")
    }
}

fn cpp_type() -> impl Strategy<Value = String> {
    let simple = select(&["int", "std::string const&", "char [4]", "(1>2)", "(1<2)"][..]);
    simple.prop_map(String::from).prop_recursive(3, 8, 2, |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("std::pair<{a}, {b} >")),
            inner.prop_map(|parameter| format!("void (*)({parameter})")),
        ]
    })
}

fn with_arguments(name: impl Strategy<Value = String>) -> impl Strategy<Value = (String, String)> {
    (name, proptest::option::of(cpp_type())).prop_map(|(name, argument)| {
        let space = if name.ends_with('<') { " " } else { "" };
        (name, argument.map(|argument| format!("{space}<{argument}>")).unwrap_or_default())
    })
}

fn cpp_name() -> impl Strategy<Value = CppName> {
    let identifier = "[a-c]{1,2}(_operator)?";
    let operator = select(&OPERATORS[..]).prop_map(|symbol| format!("operator{symbol}"));
    let scopes = proptest::collection::vec(with_arguments(identifier), 0..3);
    let function = with_arguments(prop_oneof![identifier, operator]);
    let parameters = proptest::collection::vec(cpp_type(), 0..3);
    (scopes, function, parameters, select(&ENDINGS[..])).prop_map(
        |(mut path, function, parameters, ending)| {
            path.push(function);
            CppName { path, parameters: format!("({})", parameters.join(", ")), ending }
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded::cases(500))]

    #[test]
    fn the_parts_of_any_text_join_to_give_it_again(text in ANY_TEXT) {
        let parts = parse(&text);
        prop_assert!(parts.iter().all(|part| !part.text.is_empty()));
        prop_assert_eq!(parts.iter().map(|part| part.text).collect::<String>(), text);
    }

    #[test]
    fn any_text_names_itself(text in ANY_TEXT, other in ANY_TEXT) {
        prop_assert!(FunctionName::new(&text).matches(&text));
        if FunctionName::new(&other).matches(&text) && let Ok(pattern) = other.parse::<Pattern>() {
            prop_assert!(pattern.matches(&text));
        }
    }

    #[test]
    fn shortening_leaves_the_scopes_and_the_function(name in cpp_name()) {
        let whole = name.whole();
        let bare = name.written(0, |_| false);
        prop_assert_eq!(&bare_name(&whole), &bare);
        let abbreviated = abbreviate(&whole, |_| false);
        prop_assert_eq!(&bare_name(&abbreviated), &bare);
        prop_assert!(!abbreviated.contains("int"), "{}", abbreviated);
    }

    #[test]
    fn any_optional_parts_may_be_left_out(
        name in cpp_name(),
        first: proptest::sample::Index,
        has_arguments: [bool; 3],
        has_parameters: bool,
    ) {
        let mut short = name.written(first.index(name.path.len()), |index| has_arguments[index]);
        if has_parameters {
            short += &name.parameters;
        }
        let matches = |text: &str| FunctionName::new(text).matches(&name.whole());
        prop_assert!(matches(&short), "{}", short);
        for wrong in [format!("z{short}"), format!("z::{short}"), format!("{short}(long)")] {
            prop_assert!(!matches(&wrong), "{}", wrong);
        }
    }
}
