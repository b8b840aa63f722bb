//! From a symbol to the name that a programmer wrote.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

use super::libstdcxx;
use crate::names::without_return_type;

/// A short symbol can expand exponentially. One that grows past this many bytes is cut.
const MAX_NAME_LEN: usize = 4096;

/// How many shorter forms of an unreadable symbol are tried.
const MAX_CUTS: usize = 64;

/// Suffixes that compilers give to whole copies of a function. They vary from build to build.
const COPY_SUFFIXES: [&str; 7] =
    ["constprop", "isra", "lto_priv", "localalias", "llvm", "__uniq", "specialized"];

/// Demangles a C++ or Rust symbol, without a return type. A specialised copy gets its function's
/// name, while a piece of one, such as `foo.part.0`, keeps its suffix.
pub fn demangle(symbol: &str) -> String {
    if let Some(name) = demangle_rust(symbol) {
        return name;
    }
    let (base, suffixes) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
    let suffixes = without_copy_suffixes(suffixes);
    match demangle_cpp(base) {
        Some(name) if suffixes.is_empty() => name,
        Some(name) => format!("{name} [clone {suffixes}]"),
        None => format!("{base}{suffixes}"),
    }
}

/// Whether the symbol adjusts `this` and passes a virtual call on.
pub fn is_thunk(mangled: &str) -> bool {
    ["_ZTh", "_ZTv", "_ZTc"].iter().any(|prefix| mangled.starts_with(prefix))
}

fn without_copy_suffixes(suffixes: &str) -> String {
    let mut in_copy = false;
    let kept = suffixes.split('.').skip(1).filter(|word| {
        let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
        in_copy = COPY_SUFFIXES.contains(word) || (in_copy && is_number);
        !in_copy
    });
    kept.flat_map(|word| [".", word]).collect()
}

fn demangle_rust(symbol: &str) -> Option<String> {
    // Rust's older scheme is C++'s with a hash at the end.
    let is_rust = symbol.starts_with("_R") || (symbol.starts_with("_ZN") && symbol.contains("17h"));
    if !is_rust {
        return None;
    }
    let parsed = rustc_demangle::try_demangle(symbol).ok()?;
    Bounded::collect(|name| write!(name, "{parsed:#}"))
}

/// `cpp_demangle` misprints lambdas, parameter packs and literal operators, so libstdc++ is
/// preferred. But that cannot be stopped, so it gets no symbol that is known to expand too far.
fn demangle_cpp(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    let bounded = demangle_cpp_bounded(symbol);
    if bounded.as_ref().is_some_and(|name| name.len() > MAX_NAME_LEN) {
        return bounded;
    }
    let whole = libstdcxx::demangle(symbol);
    let Some(name) = whole.as_deref().and_then(without_return_type) else { return bounded };
    let kept = &name[..name.floor_char_boundary(MAX_NAME_LEN)];
    Some(if kept == name { name.to_owned() } else { format!("{kept}…") })
}

fn demangle_cpp_bounded(symbol: &str) -> Option<String> {
    let options = DemangleOptions::new().no_return_type();
    let whole = Symbol::new(symbol).ok().and_then(|parsed| print(&parsed, &options));
    whole.or_else(|| Some(readable_start(symbol)? + "(…)"))
}

/// The name in a symbol that `cpp_demangle` cannot read to its end: some of gcc's `enable_if`
/// expressions, and clang's C++20 constraints.
fn readable_start(symbol: &str) -> Option<String> {
    // A constraint opens with `Q`, template arguments with `I`, and `E` closes them and the name.
    // A constructor is printed only with parameters, and `v` is none.
    let cuts = symbol.rmatch_indices(['Q', 'I']).map(|(at, _)| &symbol[..at]);
    let starts = [symbol].into_iter().chain(cuts).filter(|start| start.len() <= MAX_NAME_LEN);
    starts.take(MAX_CUTS).find_map(|start| {
        let closed = format!("{start}EEv");
        let (parsed, _) = Symbol::with_tail(&closed).ok()?;
        print(&parsed, &DemangleOptions::new().no_return_type().no_params())
    })
}

fn print(parsed: &Symbol<impl AsRef<[u8]>>, options: &DemangleOptions) -> Option<String> {
    Bounded::collect(|name| parsed.structured_demangle(name, options))
}

/// Text that refuses to grow once it has passed [`MAX_NAME_LEN`].
struct Bounded(String);

impl Bounded {
    fn collect(write: impl FnOnce(&mut Bounded) -> fmt::Result) -> Option<String> {
        let mut name = Bounded(String::new());
        match write(&mut name) {
            Ok(()) => Some(name.0),
            Err(_) => (name.0.len() > MAX_NAME_LEN).then(|| name.0 + "…"),
        }
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() > MAX_NAME_LEN {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_become_source_names() {
        for (symbol, name) in [
            ("f", "f"),
            ("_Z5scaledPKc", "scale(double, char const*)"),
            ("_ZNK3geo3Box4areaEv", "geo::Box::area() const"),
            ("_Z5twiceIsET_S0_", "twice<short>(short)"),
            ("_Z5scalei.constprop.0.isra.0", "scale(int)"),
            ("_Z5scalei.part.0.lto_priv.1", "scale(int) [clone .part.0]"),
            ("step.isra.0", "step"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            ("_GLOBAL__sub_I_main.cpp", "_GLOBAL__sub_I_main.cpp"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("_Z", "_Z"),
            ("_Zli3_kge", "operator\"\" _kg(long double)"),
            ("_ZZ1fiENKUliE_clEi", "f(int)::{lambda(int)#1}::operator()(int) const"),
            ("_Z1fIiJEEvT_DpRKT0_", "f<int>(int)"),
            ("_ZN1AC2IJicEEEDpRKT_", "A::A<int, char>(int const&, char const&)"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn a_symbol_that_cannot_be_read_to_its_end_keeps_its_start() {
        for (symbol, name) in [
            ("_Z1fIiEN1aIXsrSt1bIT_E1cEE1dES2_", "f<int>(…)"),
            ("_ZNSt4pairIccEC2IccQcl1gITL0__EEEEOT_", "std::pair<char, char>::pair<char, char>(…)"),
            ("_Z4concITkSt8integraliEDaT_", "conc(…)"),
        ] {
            assert_eq!(demangle_cpp_bounded(symbol).unwrap(), name);
        }
    }

    #[test]
    fn an_exponential_name_is_cut() {
        let doubling = ('0'..='9').chain('A'..='P').map(|last| format!("S_IS{last}_S{last}_E"));
        let name = demangle(&format!("_Z1f1pIiiE{}", doubling.collect::<String>()));
        assert!(name.starts_with("f(p<int, int>, p<p<int") && name.ends_with('…'), "{name}");
    }

    #[test]
    fn endless_nesting_stays_mangled() {
        let symbol = format!("_Z1f{}i", "P".repeat(100_000));
        assert_eq!(demangle(&symbol), symbol);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded::cases(2000))]

        #[test]
        fn any_symbol_gets_a_name(symbol in "_[ZR](N|I|E|E|S_|S0_|T_|1a|[A-Za-z0-9_.é]){0,60}") {
            assert!((1..2 * MAX_NAME_LEN).contains(&demangle(&symbol).len()));
        }
    }
}
