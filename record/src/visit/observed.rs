//! The library functions whose calls the runtime must see. In a running process nothing can be
//! interposed, so they are patched.

use funtrace_format::patch::Observed;
use funtrace_planner::Chosen;
use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use crate::stubs::OpenModule;

const IN_C_LIBRARY: [(&str, Observed); 12] = [
    ("epoll_wait", Observed::Epoll),
    ("epoll_pwait", Observed::Epoll),
    ("epoll_pwait2", Observed::Epoll),
    ("poll", Observed::Poll),
    ("ppoll", Observed::Poll),
    ("select", Observed::Select),
    ("pselect", Observed::Select),
    ("longjmp", Observed::Longjmp),
    ("siglongjmp", Observed::Longjmp),
    ("__longjmp_chk", Observed::Longjmp),
    ("setcontext", Observed::Setcontext),
    ("swapcontext", Observed::Swapcontext),
];
/// Programs use names such as `poll` for functions of their own. This one marks the C library.
const C_LIBRARY_MARK: &str = "__libc_start_main";
const SETJMP: &str = "_setjmp";
const SET_IP: &str = "_Unwind_SetIP";
const GET_CFA: &str = "_Unwind_GetCFA";

/// Its addresses are those in the module's file.
#[derive(Clone, Copy, Hash)]
pub struct ObservedFunction {
    pub entry: u64,
    pub state: Observed,
    /// What its descriptor is to give the runtime.
    pub operand: u64,
}

impl ObservedFunction {
    pub fn chosen(&self) -> Chosen {
        let with_exits = matches!(self.state, Observed::Epoll | Observed::Poll | Observed::Select);
        Chosen { entry: self.entry, with_exits }
    }
}

#[derive(Default)]
pub struct Observables {
    pub functions: Vec<ObservedFunction>,
    /// The runtime calls it to learn how a `jmp_buf` is scrambled. This address is in the process.
    pub setjmp: Option<u64>,
}

pub fn observables(module: &OpenModule) -> Observables {
    let Some(elf) = module.file.parse() else { return Observables::default() };
    let is_wanted = |name: &&str| {
        [C_LIBRARY_MARK, SETJMP, SET_IP, GET_CFA].contains(name)
            || IN_C_LIBRARY.iter().any(|(other, _)| other == name)
    };
    let symbols = elf.symbols().chain(elf.dynamic_symbols()).filter(|it| it.is_definition());
    let defined: FxHashMap<&str, u64> =
        symbols.filter_map(|it| Some((it.name().ok().filter(is_wanted)?, it.address()))).collect();
    let in_c_library = |name| defined.get(name).filter(|_| defined.contains_key(C_LIBRARY_MARK));

    let mut found = Observables::default();
    if let Some(setjmp) = in_c_library(SETJMP) {
        found.setjmp = Some(module.bias.wrapping_add(*setjmp));
        found.functions.extend(IN_C_LIBRARY.iter().filter_map(|&(name, state)| {
            in_c_library(name).map(|&entry| ObservedFunction { entry, state, operand: entry })
        }));
    }
    if let (Some(&entry), Some(&operand)) = (defined.get(SET_IP), defined.get(GET_CFA)) {
        found.functions.push(ObservedFunction { entry, state: Observed::UnwindSetIp, operand });
    }
    found
}
