//! The compiler flags that are particular to x86-64. `build.rs` reads `assembler.flags` beside this file.

/// These make gcc's `-pg` call a hook before a function's prologue, and another after its epilogue.
pub const PG_HOOK_FLAGS: [&str; 2] = ["-mfentry", "-minstrument-return=call"];

/// The flags that ask for gprof's calls. Given by the user, they would call our hooks a second
/// time, or take the place of clang's.
pub const GPROF_FLAGS: [&str; 2] = ["-pg", "-mfentry"];

/// The flags that choose among the CPU's ABIs, of which the last one given wins.
pub const ABI_FLAGS: [&str; 4] = ["-m16", "-m32", "-mx32", TRACED_ABI_FLAG];
/// The only ABI that we can trace.
pub const TRACED_ABI_FLAG: &str = "-m64";
