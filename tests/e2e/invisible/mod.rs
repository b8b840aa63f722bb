//! The ways in which the runtime could show to the program that it is in.

mod pointer_guard;
mod seccomp;
mod signals;
mod warnings;

/// The options of `funtrace cc` for each way of linking, and what then runs the program.
const LINKS: [(&str, &str); 5] = [
    ("gcc", ""),
    ("clang", ""),
    ("gcc -static", ""),
    ("--link shared gcc", ""),
    ("--link preload gcc", "funtrace run"),
];
