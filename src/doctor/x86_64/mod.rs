//! The checks that are particular to x86-64.

use super::Finding;

/// Checks the clock that the hooks read, given the clock sources that the kernel trusts.
pub fn clock(kernel_sources: Option<&str>) -> Finding {
    if !funtrace_arch::has_steady_clock() {
        let what = "the TSC is not invariant, so times may be off. A virtual machine must offer it";
        Finding::problem(what, funtrace_arch::CLOCK_REMEDY)
    } else if kernel_sources.is_some_and(|sources| !sources.contains("tsc")) {
        let what = "the kernel distrusts the TSC, so times on different CPUs may not agree";
        Finding::problem(what, "sudo dmesg | grep -i tsc")
    } else {
        Finding::good("the TSC is invariant")
    }
}
