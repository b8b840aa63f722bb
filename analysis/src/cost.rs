//! Exact amounts, and what they measure.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use funtrace_decoder::trace::Nanos;

/// The letters that perf accepts after an event's name and a colon.
const PERF_MODIFIERS: &str = "ukhIGHpPSDWeb";
/// The modifiers that [`CostEvent::is_like`] disregards.
const IGNORED_MODIFIERS: [char; 8] = ['p', 'P', 'S', 'D', 'W', 'e', 'b', 'H'];

/// What a cost measures, such as time, `cycles` or callgrind's `Ir`. Only costs of the same event
/// can be added up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CostEvent {
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Count,
}

impl CostEvent {
    /// The elapsed time of a timeline's calls.
    pub const TIME: &str = "time";
    /// The counts of collapsed stacks.
    pub const SAMPLES: &str = "samples";
    /// The counts of `funtrace run --count`.
    pub const CALLS: &str = "calls";

    pub fn new(name: &str) -> CostEvent {
        CostEvent { name: name.to_owned() }
    }

    /// The name without perf's PMU, terms and modifiers: `cycles` for `cpu_core/cycles/u`.
    pub fn plain_name(&self) -> &str {
        let name = match self.name.split('/').collect::<Vec<_>>()[..] {
            [_pmu, event, _] if !event.is_empty() && !event.contains('=') => event,
            [event, ..] => event,
            [] => &self.name,
        };
        match name.rsplit_once(':') {
            Some((event, modifiers))
                if modifiers.chars().all(|letter| PERF_MODIFIERS.contains(letter)) =>
            {
                event
            }
            _ => name,
        }
    }

    /// Whether the two events count the same thing. They may differ in the perf modifiers that
    /// only say how to sample, and in `H`, which perf adds by itself.
    pub fn is_like(&self, other: &CostEvent) -> bool {
        self == other || self.what_is_counted() == other.what_is_counted()
    }

    /// The event, with its PMU if it names one, and the modifiers that choose which code counts.
    fn what_is_counted(&self) -> (&str, String) {
        let (event, modifiers) = match self.name.strip_prefix(self.plain_name()) {
            Some(rest) if !rest.contains("event=") => {
                (self.plain_name(), rest.strip_prefix(':').unwrap_or_default())
            }
            _ => self.name.rsplit_once('/').unwrap_or((&self.name, "")),
        };
        (event, modifiers.replace(IGNORED_MODIFIERS, ""))
    }

    pub fn unit(&self) -> Unit {
        match self.plain_name() {
            CostEvent::TIME | "cpu-clock" | "task-clock" => Unit::Nanoseconds,
            _ => Unit::Count,
        }
    }
}

/// An amount of an event, or a change in one. Nine decimal places keep sums of fractions exact.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cost(i128);

impl Cost {
    pub const ZERO: Cost = Cost(0);
    const PLACES: u32 = 9;
    const ONE: i128 = 10i128.pow(Cost::PLACES);

    /// Reads `12`, `34.`, `-56.78` or `1.5e9`.
    pub fn parse(text: &[u8]) -> Option<Cost> {
        parse_decimal(text, Cost::PLACES).map(|decimal| Cost(decimal.scaled))
    }

    /// The nearest cost with three decimal places.
    pub fn from_f64(value: f64) -> Cost {
        Cost(((value * 1e3).round() as i128).saturating_mul(Cost::ONE / 1000))
    }

    pub fn to_f64(self) -> f64 {
        self.0 as f64 / Cost::ONE as f64
    }

    /// The whole part, or 0 for a negative cost.
    pub fn to_u64(self) -> u64 {
        (self.0 / Cost::ONE).clamp(0, u64::MAX.into()) as u64
    }

    pub fn abs(self) -> Cost {
        Cost(self.0.saturating_abs())
    }

    pub fn is_zero(self) -> bool {
        self == Cost::ZERO
    }

    /// The mean cost of one run, if this is the sum over `runs` runs.
    pub fn per(self, runs: usize) -> Cost {
        Cost(self.0 / runs.max(1) as i128)
    }

    /// Returns `None` if the whole is zero.
    pub fn percent_of(self, whole: Cost) -> Option<f64> {
        (!whole.is_zero()).then(|| 100.0 * self.0 as f64 / whole.0 as f64)
    }
}

impl From<u64> for Cost {
    fn from(count: u64) -> Cost {
        Cost(i128::from(count) * Cost::ONE)
    }
}

impl From<Nanos> for Cost {
    fn from(time: Nanos) -> Cost {
        Cost::from(time.0)
    }
}

impl Add for Cost {
    type Output = Cost;

    fn add(self, other: Cost) -> Cost {
        Cost(self.0.saturating_add(other.0))
    }
}

impl Sub for Cost {
    type Output = Cost;

    fn sub(self, other: Cost) -> Cost {
        Cost(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Cost) {
        *self = *self + other;
    }
}

impl SubAssign for Cost {
    fn sub_assign(&mut self, other: Cost) {
        *self = *self - other;
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Cost>>(costs: I) -> Cost {
        costs.fold(Cost::ZERO, Add::add)
    }
}

/// The exact number, with no trailing zeros.
impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let whole = (self.0 / Cost::ONE).abs();
        let fraction = (self.0 % Cost::ONE).abs();
        match fraction {
            0 => write!(out, "{sign}{whole}"),
            _ => write!(out, "{sign}{whole}.{}", format!("{fraction:09}").trim_end_matches('0')),
        }
    }
}

impl fmt::Debug for Cost {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

pub(crate) struct Decimal {
    /// The number times a power of ten, rounded.
    pub scaled: i128,
    /// Whether the rounding lost nothing.
    pub exact: bool,
}

/// Reads a decimal number to `places` places, without the error of floating point.
#[inline]
pub(crate) fn parse_decimal(text: &[u8], places: u32) -> Option<Decimal> {
    parse_short_decimal(text, places).or_else(|| parse_any_decimal(text, places))
}

/// The common case, in 64-bit arithmetic: no sign, no exponent and nothing to round.
#[inline]
fn parse_short_decimal(text: &[u8], places: u32) -> Option<Decimal> {
    if text.len() > u64::MAX.ilog10() as usize || !text.first()?.is_ascii_digit() {
        return None;
    }
    let mut digits = 0u64;
    let mut decimals = None;
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + u64::from(byte - b'0'),
            b'.' if decimals.is_none() => decimals = Some((text.len() - at - 1) as u32),
            _ => return None,
        }
    }
    let scale = 10u64.pow(places.checked_sub(decimals.unwrap_or(0))?);
    Some(Decimal { scaled: i128::from(digits) * i128::from(scale), exact: true })
}

fn parse_any_decimal(text: &[u8], places: u32) -> Option<Decimal> {
    let text = str::from_utf8(text).ok()?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let kept_digits =
        whole.len() as i64 + i64::from(places) + i64::from(exponent.parse::<i16>().ok()?);
    let mut scaled = 0i128;
    for _ in 0..kept_digits {
        scaled =
            scaled.checked_mul(10)?.checked_add((digits.next().unwrap_or(b'0') - b'0').into())?;
    }
    let exact = digits.clone().all(|digit| digit == b'0');
    let rounds_up = kept_digits >= 0 && digits.next().is_some_and(|digit| digit >= b'5');
    scaled = scaled.checked_add(rounds_up.into())?;
    Some(Decimal { scaled: if mantissa.starts_with('-') { -scaled } else { scaled }, exact })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(text: &str) -> Cost {
        Cost::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn fractions_add_up_exactly() {
        assert_eq!(
            ["12", "34.", "56.78"].map(cost).into_iter().sum::<Cost>().to_string(),
            "102.78"
        );
        assert_eq!((cost(".1") + cost("0.2") - cost("1")).to_string(), "-0.7");
        assert_eq!((Cost::from(u64::MAX) + cost("1")).to_string(), "18446744073709551616");
    }

    #[test]
    fn exponents_and_long_fractions_are_read() {
        assert_eq!(cost("2.19511E+11").to_string(), "219511000000");
        assert_eq!(cost("15e-10").to_string(), "0.000000002");
        assert_eq!(cost("9e-99"), Cost::ZERO);
    }

    #[test]
    fn other_text_is_not_a_number() {
        for text in ["", ".", "-", "1.2.3", "1e", "0x10", "NaN", "1e99", "1 "] {
            assert_eq!(Cost::parse(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn events_are_alike_unless_they_count_different_code() {
        let is_like = |one, other| CostEvent::new(one).is_like(&CostEvent::new(other));
        assert!(is_like("cpu-clock:pppH", "cpu-clock") && is_like("cycles:Pu", "cycles:uS"));
        assert!(is_like("cpu_core/cycles/P", "cpu_core/cycles/"));
        assert!(!is_like("cpu_core/cycles/", "cpu_atom/cycles/"));
        assert!(!is_like("cpu/event=0x3c/", "cpu/event=0xc0/"));
        assert!(!is_like("cycles:u", "cycles") && !is_like("cycles:G", "cycles:H"));
    }

    #[test]
    fn perf_decorations_are_not_part_of_the_plain_name() {
        for name in ["cycles", "cycles:ppu", "cpu_core/cycles/u", "cycles/period=1000/"] {
            assert_eq!(CostEvent::new(name).plain_name(), "cycles");
        }
        assert_eq!(CostEvent::new("sched:sched_switch").plain_name(), "sched:sched_switch");
    }
}
