//! The functions that were inlined at an address.

use std::path::Path;

use super::dwarf::Reader;
use super::{Binary, FileAddress, demangle, lines};
use crate::trace::SourceLine;

pub struct InlinedCall {
    /// Demangled.
    pub name: String,
    /// The line in that function.
    pub line: Option<SourceLine>,
}

pub struct Inlining<'a> {
    binary: &'a Binary,
    /// `None` if the DWARF is damaged.
    context: Option<addr2line::Context<Reader<'a>>>,
}

impl Binary {
    /// This lists every compilation unit, so use the result for many addresses.
    pub fn inlining(&self) -> Inlining<'_> {
        let dwarf = self.debug_info().dwarf(self.dwarf_files());
        Inlining { binary: self, context: addr2line::Context::from_dwarf(dwarf).ok() }
    }
}

impl Inlining<'_> {
    /// The inlined calls from the innermost, and the line in the function that they are in.
    pub fn at(&self, address: FileAddress) -> (Vec<InlinedCall>, Option<SourceLine>) {
        let mut calls = Vec::new();
        if let Some(context) = &self.context
            && let Ok(mut frames) = context.find_frames(address.0).skip_all_loads()
        {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
                calls.push(InlinedCall {
                    name: name.map_or_else(|| "??".to_owned(), |name| demangle(&name)),
                    line: frame.location.and_then(|location| self.source_line(&location)),
                });
            }
        }
        let line = calls.pop().and_then(|outermost| outermost.line);
        (calls, line)
    }

    fn source_line(&self, location: &addr2line::Location) -> Option<SourceLine> {
        let file = lines::tidy(Path::new(location.file?)).to_string_lossy().into_owned();
        Some(self.binary.relocated(SourceLine { file, line: location.line? }))
    }
}
