//! The words for what patching has to tell.

use funtrace_analysis::text::{escape, units};
use funtrace_record::stubs::PatchNotice;

pub fn describe(notice: PatchNotice) -> String {
    match notice {
        PatchNotice::Patched { program, libraries, functions, left_out } => {
            let mut text = format!(
                "patched {} in {}",
                units::counted(functions as u64, "function"),
                escape::terminal(&program.to_string_lossy())
            );
            match libraries {
                0 => {}
                1 => text += " and 1 library",
                _ => text += &format!(" and {libraries} libraries"),
            }
            if left_out > 0 {
                text += &format!(", and left out {left_out} that could not be shown safe");
            }
            text
        }
        PatchNotice::NotPatched { module, error } => format!(
            "cannot patch {}, so it runs untouched: {error:#}",
            escape::terminal(&module.to_string_lossy())
        ),
    }
}
