//! Shorter forms of a demangled name.

use std::borrow::Cow;

use super::parse::{Kind, Part, parse};

/// The name with its scopes, but without template arguments, parameters and qualifiers.
pub fn bare_name(name: &str) -> String {
    parse(name).iter().filter(|part| part.kind == Kind::Text).map(|part| part.text).collect()
}

/// The bare name with only its innermost scope, for a sentence: `DBImpl::Write`. A lambda keeps
/// the function around it, and a name in `std` stays recognisable as one.
pub fn short_name(name: &str) -> String {
    let bare = bare_name(&without_rust_brackets(name));
    let scopes: Vec<&str> = bare.split("::").collect();
    let is_function = |&position: &usize| {
        scopes[position].starts_with("operator ")
            || scopes.get(position + 1).is_none_or(|next| next.starts_with('{'))
    };
    match (0..scopes.len()).find(is_function) {
        Some(function @ 2..) if scopes[0] != "std" => scopes[function - 1..].join("::"),
        _ => bare,
    }
}

/// Turns `<Type as Trait>::method` and `<Type>::method` into `Type::method`.
fn without_rust_brackets(name: &str) -> Cow<'_, str> {
    let Some((inside, method)) = name.strip_prefix('<').and_then(|it| it.split_once(">::")) else {
        return Cow::Borrowed(name);
    };
    let owner = inside.split(['<', '>']).next().unwrap_or_default();
    let owner = owner.split(" as ").next().unwrap_or_default();
    Cow::Owned(format!("{owner}::{method}"))
}

/// Drops the return type that `c++filt` prints before an instance of a function template. `None` if
/// that surrounds the name, as a pointer to a function does, or if the name cannot be parsed.
pub fn without_return_type(name: &str) -> Option<&str> {
    let mut parts = parse(name);
    while parts.pop_if(|part| part.kind == Kind::Annotation).is_some() {}
    let [start @ .., before_parameters, last] = &parts[..] else {
        return (!name.contains('(')).then_some(name);
    };
    if last.kind != Kind::Parameters {
        return (!name.contains('(')).then_some(name);
    }
    match before_parameters.kind {
        Kind::TemplateArguments => Some(&name[return_type_length(start)..]),
        Kind::Annotation if before_parameters.text.starts_with(" (") => None,
        _ => Some(name),
    }
}

/// The length up to the last space that is not within a name.
fn return_type_length(parts: &[Part]) -> usize {
    let mut length = 0;
    let mut position = 0;
    for Part { kind, text } in parts {
        if text.starts_with(" (anonymous namespace)") {
            length = position + 1;
        }
        for (at, _) in text.match_indices(' ').filter(|_| *kind == Kind::Text) {
            let word = text[..at].rsplit([' ', ':']).next().unwrap_or_default();
            match word {
                "operator" | "operator\"\"" => return length,
                "{unnamed" | "{default" => {}
                _ => length = position + at + 1,
            }
        }
        position += text.len();
    }
    length
}

/// Replaces the template arguments with `…`, and then the parameters, until the name `fits`.
/// The result may still be too long.
pub fn abbreviate(name: &str, fits: impl Fn(&str) -> bool) -> Cow<'_, str> {
    if fits(name) {
        return Cow::Borrowed(name);
    }
    let shorter = elide(name, Kind::TemplateArguments, '<', '>');
    Cow::Owned(if fits(&shorter) { shorter } else { elide(&shorter, Kind::Parameters, '(', ')') })
}

/// Replaces what is between the brackets with `…`, in each part of this kind.
fn elide(name: &str, kind: Kind, open: char, close: char) -> String {
    let mut elided = String::new();
    for part in parse(name) {
        match part.text.split_once(open) {
            Some((prefix, inside)) if part.kind == kind && !inside.starts_with(close) => {
                elided.push_str(prefix);
                elided.extend([open, '…', close]);
            }
            _ => elided.push_str(part.text),
        }
    }
    elided
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_names_keep_their_scopes_and_operators() {
        for (name, bare) in [
            ("a::B<std::pair<int, int> >::get(int) const &", "a::B::get"),
            ("std::operator<< <char>(std::ostream&, char)", "std::operator<<"),
            ("f(int)::{lambda(int)#1}::operator()(int) const", "f::{lambda#1}::operator()"),
            ("Ptr<T>::operator->() [clone .part.0]", "Ptr::operator->"),
            ("Bits::operator&(Bits) const", "Bits::operator&"),
            ("cooperator<int>()", "cooperator"),
            ("pick<(1>2), &A::operator<(A)>(int)", "pick"),
            ("(anonymous namespace)::render[abi:cxx11](int)", "render"),
            ("serve.part.0", "serve"),
            ("serve(int) (/src/a (copy)/main.cpp:7)", "serve"),
            ("<app::Id as core::fmt::Debug>::fmt", "fmt"),
            ("core::mem::drop::<fn() -> u8>", "core::mem::drop"),
            ("cut<pair<int, pair<…", "cut"),
            ("libé.so+0x10", "libé.so+0x10"),
            ("[unknown]", "[unknown]"),
        ] {
            assert_eq!(bare_name(name), bare);
        }
    }

    #[test]
    fn short_names_keep_one_scope() {
        for (name, short) in [
            ("leveldb::DBImpl::Write(leveldb::WriteOptions const&)", "DBImpl::Write"),
            ("a::b::Map<a::b::Key>::find(int) const", "Map::find"),
            ("a::B::run()::{lambda(int)#1}::operator()(int)", "B::run::{lambda#1}::operator()"),
            ("a::B::operator a::b::C() const", "B::operator a::b::C"),
            ("std::condition_variable::wait(int)", "std::condition_variable::wait"),
            ("app::store::Store::get::{{closure}}", "Store::get::{{closure}}"),
            ("<app::id::Id as core::fmt::Debug>::fmt", "Id::fmt"),
            ("<app::Store<app::Key>>::get", "Store::get"),
            ("<app::Store>::get::<app::Key>", "Store::get"),
            ("serve.part.0", "serve"),
        ] {
            assert_eq!(short_name(name), short);
        }
    }

    #[test]
    fn a_return_type_is_dropped() {
        for (return_type, name) in [
            ("", "virtual thunk to A::f(int)"),
            ("", "A::operator unsigned int<char>() const"),
            ("", "vtable for A<int>"),
            ("unsigned long const& ", "f<unsigned int>(int)"),
            ("void* ", "A::operator new<int>(unsigned long)"),
            ("bool ", "operator< <int>(A, A)"),
            ("void ", "(anonymous namespace)::f<int>()"),
            ("decltype (a + b) ", "f<int>()"),
            ("auto ", "f() const::{lambda(auto:1)#1}::operator()<int>(int) const"),
            ("f()::{unnamed type#1} ", "A::{unnamed type#2}::g<int>()"),
        ] {
            assert_eq!(without_return_type(&format!("{return_type}{name}")), Some(name));
        }
        assert_eq!(without_return_type("void (*f<int>(int))(char)"), None);
    }

    #[test]
    fn template_arguments_go_before_parameters() {
        let within = |name, limit| abbreviate(name, |text| text.chars().count() <= limit);
        let name = "std::map<int, std::less<int> >::find(int const&) const";
        assert_eq!(within(name, 60), name);
        assert_eq!(within(name, 40), "std::map<…>::find(int const&) const");
        assert_eq!(within(name, 30), "std::map<…>::find(…) const");
        assert_eq!(within("(anonymous namespace)::f()", 0), "(anonymous namespace)::f()");
        assert_eq!(within("operator<(a<b>, c)", 0), "operator<(…)");
        assert_eq!(within("<module> (a.py:1)", 0), "<module> (a.py:1)");
        assert_eq!(within("if a<b then", 0), "if a<b then");
    }
}
