//! Recognising a function after a rebuild.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// The name without what a rebuild changes: clone suffixes, recursion levels, hashes and line
/// numbers.
pub fn stable_name(name: &str) -> Cow<'_, str> {
    static UNSTABLE: LazyLock<Regex> = LazyLock::new(|| {
        let clone = r"\.(?:(?:constprop|isra|part|cold|lto_priv|llvm|__uniq|specialized|clone)\.[0-9]+|cold|localalias)";
        let suffix =
            format!(r"(?: ?\[clone [^\]]*\]| \((?:{clone})+\)|{clone}|'[0-9]+|::h[0-9a-f]{{16}})+");
        let line = r"(?::[0-9]+){1,2}";
        Regex::new(&format!(
            r"{suffix}(?<file> \([^()]*?){line}(?<end>\))$|{suffix}$|{line}(?<close>\))"
        ))
        .expect("the pattern is valid")
    });
    UNSTABLE.replace_all(name, "$file$end$close")
}

#[test]
fn what_a_rebuild_changes_is_left_out() {
    let cases = [
        ("parse.constprop.0.isra.0", "parse"),
        ("parse.part.3.cold", "parse"),
        ("f(int) [clone .isra.0] [clone .cold]", "f(int)"),
        ("f(int) (.llvm.123456)", "f(int)"),
        ("descend'2", "descend"),
        ("core::fmt::write::h0123456789abcdef", "core::fmt::write"),
        ("work (job.py:8)", "work (job.py)"),
        ("parse.isra.0 (a.c:8)", "parse (a.c)"),
        ("call<(lambda at a.cpp:3:14)>()", "call<(lambda at a.cpp)>()"),
    ];
    for (name, stable) in cases {
        assert_eq!(stable_name(name), stable);
    }
    for name in
        ["cache.cold_start", "layer.0", "Object.clone", "mesh.part", "f(std::array<int, 3>)"]
    {
        assert_eq!(stable_name(name), name);
    }
}
