//! Checks plans against what binutils say about installed programs, with none of the planner's code.
//! A workload cannot do that, since it takes only some of the branches.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use funtrace_planner::{Options, Placement, Plan, Reason};
use object::{Object, ObjectSection};

use crate::support::{Run, Sandbox, have};

/// How many lines before an indirect jump are searched for its table and its bound.
const LOOK_BACK: usize = 12;

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}

/// The address and the text of each instruction.
fn parse(listing: &str) -> Vec<(u64, &str)> {
    let lines = listing.lines().filter_map(|line| line.split_once(":\t"));
    lines.filter_map(|(address, text)| Some((hex(address)?, text))).collect()
}

fn branch_targets(code: &[(u64, &str)]) -> impl Iterator<Item = u64> {
    let returns = code.windows(2).filter(|it| it[0].1.contains("call ")).map(|it| it[1].0);
    let direct = code.iter().filter_map(|(_, text)| {
        let (instruction, _symbol) = text.split_once(" <")?;
        hex(instruction.rsplit(' ').next()?)
    });
    returns.chain(direct)
}

/// The cases of each `switch` that has a comparison and a table just before its jump.
fn table_targets(code: &[(u64, &str)], file: &object::File) -> Vec<u64> {
    let read = |address, size| {
        file.sections().find_map(|section| section.data_range(address, size).ok().flatten())
    };
    let cases = |lines: &[(u64, &str)]| -> Option<Vec<u64>> {
        let texts = || lines.iter().rev().map(|(_, text)| *text);
        let jump = texts().next().filter(|text| text.contains("jmp") && !text.contains('<'))?;
        let comparison = texts().skip_while(|it| !it.starts_with("ja ")).nth(1)?;
        let count = hex(comparison.strip_prefix("cmp")?.rsplit_once(",0x")?.1)?.checked_add(1)?;
        if let Some((_, table)) = jump.split_once("*8+") {
            let entries = read(hex(table.strip_suffix(']')?)?, count.checked_mul(8)?)?;
            return Some(entries.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)).collect());
        }
        let load = texts().find_map(|text| text.strip_prefix("movsxd")?.split_once('['))?;
        let base = format!(" {},[rip", load.1.split_once('+')?.0);
        let lea = texts().find(|text| text.starts_with("lea") && text.contains(&base))?;
        let table = hex(lea.split_once("# ")?.1.split(' ').next()?)?;
        let entries = read(table, count.checked_mul(4)?)?.as_chunks().0.iter();
        Some(entries.map(|&it| table.wrapping_add_signed(i32::from_le_bytes(it).into())).collect())
    };
    code.windows(LOOK_BACK).filter_map(cases).flatten().collect()
}

fn check(path: &Path) {
    let bytes = fs::read(path).unwrap();
    let plan = Plan::new(&bytes, Options::AT_LOAD).unwrap();
    let patched = plan.functions().len();
    let left_out = plan.left_out().iter().filter(|it| it.reason != Reason::Plt).count();
    assert!(patched >= 19 * left_out, "{path:?}: {patched} patched and {left_out} left out");

    let objdump = ["--disassemble", "--no-show-raw-insn", "-Mintel"];
    let listing = Sandbox::new().command("objdump").args(objdump).arg(path).succeeds().stdout;
    let code = parse(&listing);
    let file = object::File::parse(&bytes[..]).unwrap();
    let cases = table_targets(&code, &file);
    assert!(cases.len() > 100, "{path:?}: the check has found only {} cases", cases.len());
    let pointers = file.dynamic_relocations().into_iter().flatten();
    let pointers = pointers.map(|(_, relocation)| relocation.addend() as u64);
    let targets: BTreeSet<u64> = branch_targets(&code).chain(cases).chain(pointers).collect();

    let object_address = *plan.object_addresses(0).end();
    let placement = Placement { module_bias: 0, object_address, enter_hook: 0, return_hook: 0 };
    let linked = plan.link(placement).unwrap();
    let edits = (0..patched).flat_map(|function| linked.edits(function));
    let mut windows: Vec<_> =
        edits.map(|edit| edit.address..edit.address + edit.patched().len() as u64).collect();
    windows.sort_by_key(|window| window.start);
    assert!(windows.is_sorted_by(|first, second| first.end <= second.start), "{path:?}");
    for window in windows {
        let inside = targets.range(window.start + 1..window.end).next();
        assert_eq!(inside, None, "{path:?}: in {window:x?}");
    }
}

#[test]
fn nearly_all_functions_are_patched_and_no_target_is_overwritten() {
    if !have("objdump") {
        return;
    }
    // redis-check-rdb is the whole of redis-server.
    for program in
        ["/usr/bin/python3", "sqlite3", "cmake", "rg", "redis-check-rdb", "/usr/sbin/nginx"]
    {
        if have(program) {
            check(&which::which(program).unwrap());
        }
    }
}
