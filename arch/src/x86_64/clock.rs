//! The time stamp counter (TSC).

use core::arch::x86_64::{__cpuid, _rdtsc};

/// ftrace's name for the same clock.
pub const FTRACE_CLOCK: &str = "x86-tsc";
/// A command that gives a virtual machine a steady clock.
pub const CLOCK_REMEDY: &str = "qemu-system-x86_64 -cpu host,+invtsc";

#[inline]
pub fn read_clock() -> u64 {
    // SAFETY: every x86-64 has the instruction.
    unsafe { _rdtsc() }
}

/// Whether the clock ticks at one rate in every power state.
pub fn has_steady_clock() -> bool {
    const POWER_MANAGEMENT_LEAF: u32 = 0x8000_0007;
    const INVARIANT_TSC: u32 = 1 << 8;
    __cpuid(POWER_MANAGEMENT_LEAF).edx & INVARIANT_TSC != 0
}

/// The ticks per second that the CPU claims, if it does.
pub fn stated_clock_rate() -> Option<u64> {
    const TSC_LEAF: u32 = 0x15;
    let leaf = (__cpuid(0).eax >= TSC_LEAF).then(|| __cpuid(TSC_LEAF))?;
    let rate = (u64::from(leaf.ecx) * u64::from(leaf.ebx)).checked_div(leaf.eax.into())?;
    (rate != 0).then_some(rate)
}
