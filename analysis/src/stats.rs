//! Percentiles of latencies, and the noise of repeated runs.

use funtrace_decoder::trace::Nanos;

/// Nearest-rank percentiles, so each is a duration that occurred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Percentiles {
    pub p50: Nanos,
    pub p90: Nanos,
    pub p99: Nanos,
    pub max: Nanos,
}

impl Percentiles {
    /// Reorders `durations`. Returns `None` if there are none.
    pub fn of(durations: &mut [Nanos]) -> Option<Percentiles> {
        let max = *durations.iter().max()?;
        let mut previous_rank = 0;
        let [p50, p90, p99] = [50, 90, 99].map(|percent| {
            let rank = (durations.len() * percent).div_ceil(100) - 1;
            let value = *durations[previous_rank..].select_nth_unstable(rank - previous_rank).1;
            previous_rank = rank;
            value
        });
        Some(Percentiles { p50, p90, p99, max })
    }

    /// The same, of durations that each come with the number of times that they occurred.
    pub fn of_counts(counts: impl Iterator<Item = (Nanos, u64)>) -> Option<Percentiles> {
        let mut ranked: Vec<(Nanos, u64)> = counts.collect();
        ranked.sort_unstable();
        let mut total = 0;
        for (_, count) in &mut ranked {
            total += *count;
            *count = total;
        }
        let &(max, _) = ranked.last()?;
        let [p50, p90, p99] = [50, 90, 99].map(|percent| {
            let rank = (total * percent).div_ceil(100);
            ranked[ranked.partition_point(|&(_, up_to_here)| up_to_here < rank)].0
        });
        Some(Percentiles { p50, p90, p99, max })
    }
}

/// A measurement repeated over some runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub runs: usize,
    pub mean: f64,
    /// The sample variance, which a single run does not have.
    pub variance: Option<f64>,
}

impl Spread {
    pub fn of(values: &[f64]) -> Spread {
        let runs = values.len();
        let mean = values.iter().sum::<f64>() / runs.max(1) as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Spread { runs, mean, variance: (runs > 1).then(|| squares / (runs - 1) as f64) }
    }
}

/// The confidence of [`noise`], in percent.
pub const CONFIDENCE: f64 = 99.0;

/// Half the width of Welch's confidence interval for the difference of two means. A side with one
/// run is taken to vary as the other does. Returns `None` if each side has only one run.
pub fn noise(base: Spread, new: Spread) -> Option<f64> {
    let base_error = base.variance.or(new.variance)? / base.runs as f64;
    let new_error = new.variance.or(base.variance)? / new.runs as f64;
    let error = base_error + new_error;
    if error == 0.0 {
        return Some(0.0);
    }
    let degrees = match (base.runs as f64 - 1.0, new.runs as f64 - 1.0) {
        (0.0, only) | (only, 0.0) => only,
        (base, new) => error.powi(2) / (base_error.powi(2) / base + new_error.powi(2) / new),
    };
    Some(student_t(degrees) * error.sqrt())
}

/// The two-sided critical value of Student's t at [`CONFIDENCE`], for these degrees of freedom.
fn student_t(degrees: f64) -> f64 {
    /// The values for one to seven degrees of freedom.
    const TABLE: [f64; 7] = [63.657, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499];
    const NORMAL_QUANTILE: f64 = 2.575_829;
    let degrees = (degrees + 1e-9).floor().max(1.0);
    TABLE.get(degrees as usize - 1).copied().unwrap_or_else(|| {
        // Fisher's expansion around the normal quantile, within 0.1% from eight degrees of freedom.
        let terms = [
            (NORMAL_QUANTILE.powi(3) + NORMAL_QUANTILE) / 4.0,
            (5.0 * NORMAL_QUANTILE.powi(5)
                + 16.0 * NORMAL_QUANTILE.powi(3)
                + 3.0 * NORMAL_QUANTILE)
                / 96.0,
            (3.0 * NORMAL_QUANTILE.powi(7)
                + 19.0 * NORMAL_QUANTILE.powi(5)
                + 17.0 * NORMAL_QUANTILE.powi(3)
                - 15.0 * NORMAL_QUANTILE)
                / 384.0,
        ];
        NORMAL_QUANTILE + terms.iter().rev().fold(0.0, |sum, term| (sum + term) / degrees)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_nearest_rank() {
        let mut durations: Vec<Nanos> = (1..=200).map(|index| Nanos(index * 77 % 201)).collect();
        let [p50, p90, p99, max] = [100, 180, 198, 200].map(Nanos);
        assert_eq!(Percentiles::of(&mut durations), Some(Percentiles { p50, p90, p99, max }));
        assert_eq!(Percentiles::of(&mut [Nanos(7)]).unwrap().p50, Nanos(7));
        assert_eq!(Percentiles::of(&mut []), None);
    }

    #[test]
    fn counted_durations_have_the_percentiles_of_listed_ones() {
        for different in 0..60 {
            let counts = (0..different).map(|index| (Nanos(index * 77 % 23), index % 7 + 1));
            let repeated = |(duration, count)| vec![duration; count as usize];
            let mut listed: Vec<Nanos> = counts.clone().flat_map(repeated).collect();
            assert_eq!(Percentiles::of_counts(counts), Percentiles::of(&mut listed));
        }
    }

    #[test]
    fn critical_values_match_the_tables() {
        for (degrees, expected) in [(2.0, 9.925), (8.0, 3.355), (14.0, 2.977), (120.0, 2.617)] {
            assert!((student_t(degrees) / expected - 1.0).abs() < 0.001, "{degrees}");
        }
    }

    #[test]
    fn noise_needs_repeated_runs() {
        let (one, three) = (Spread::of(&[5.0]), Spread::of(&[9.0, 10.0, 11.0]));
        assert_eq!(noise(one, one), None);
        assert!((noise(three, three).unwrap() - 4.604 * (2.0f64 / 3.0).sqrt()).abs() < 1e-9);
        assert!((noise(three, one).unwrap() - 9.925 * (4.0f64 / 3.0).sqrt()).abs() < 1e-9);
    }
}
