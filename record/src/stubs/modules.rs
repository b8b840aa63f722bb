//! The modules of a process that is to be patched, with their files.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use funtrace_decoder::symbols::{ElfFile, Search};
use funtrace_format::buffer::OutOfMemory;
use funtrace_format::modules::{Segment, segments};
use funtrace_format::patch_orders::Change;
use funtrace_format::patched::PatchedModule;
use funtrace_planner::{Linked, Plan};

use super::folder::is_stub_object;
use super::plans::missing_functions;

pub struct OpenModule {
    pub path: PathBuf,
    pub file: ElfFile,
    pub bias: u64,
    /// From the start of its first segment of code to the end of its last.
    pub code: Range<u64>,
}

/// Opens the modules of a module table that are wanted, going by their paths and their code.
/// The error is the path of one whose file cannot be read.
pub fn open_modules(
    pid: u32,
    table: &[u8],
    is_wanted: impl Fn(&Path, &Range<u64>) -> bool,
) -> Vec<Result<OpenModule, PathBuf>> {
    let search = Search { process: Some(format!("/proc/{pid}").into()), ..Search::default() };
    let all: Vec<Segment> = segments(table).collect();
    let open = |segments: &[Segment]| {
        let (first, last) = (segments.first()?, segments.last()?);
        let path = Path::new(OsStr::from_bytes(first.path));
        let code = first.start..last.end;
        if !is_wanted(path, &code) {
            return None;
        }
        let build_id = Some(first.build_id).filter(|id| !id.is_empty());
        let Ok(file) = search.binary(path, build_id) else { return Some(Err(path.to_owned())) };
        let bias = first.start.wrapping_sub(file.address_at_offset(first.file_offset)?.0);
        Some(Ok(OpenModule { path: path.to_owned(), file, bias, code }))
    };
    all.chunk_by(|a, b| (a.path, a.build_id) == (b.path, b.build_id)).filter_map(open).collect()
}

/// The hooks must work while the linker is setting up a thread's storage.
pub fn is_ours_or_the_linker(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name == b"libfuntrace.so" || name.starts_with(b"ld-") || is_stub_object(name)
}

impl OpenModule {
    /// The addresses of the functions that its plan leaves out.
    pub fn left_out(&self, plan: &Plan) -> Vec<u64> {
        let missing = missing_functions(plan, &self.file);
        missing.map(|function| function.address.wrapping_add(self.bias)).collect()
    }

    /// Its record for the registry's list of patched modules.
    pub fn listing(&self, plan: &Plan, linked: &Linked) -> Result<Vec<u8>, OutOfMemory> {
        let build_id = self.file.build_id().unwrap_or_default();
        let functions = plan.functions().len();
        let mut listing = Vec::new();
        PatchedModule::new(self.code.clone(), build_id, linked.descriptor(0), functions)
            .write(&self.left_out(plan), &mut listing)?;
        Ok(listing)
    }
}

/// What is written over the module's code to switch these functions on.
pub fn changes(linked: &Linked, functions: impl Iterator<Item = usize>) -> Vec<Change> {
    let edits = functions.flat_map(|function| linked.edits(function));
    edits.map(|edit| Change::new(edit.address, edit.original(), edit.patched())).collect()
}
