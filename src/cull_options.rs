//! The options that `run` and `cull` share.

use funtrace_decoder::names::Pattern;
use funtrace_record::cull::Choices;

#[derive(clap::Args)]
pub struct CullOptions {
    /// The overhead to stay within, as a percentage of CPU time [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = parse_budget)]
    budget: Option<f64>,
    /// Never cull functions whose names match this regular expression; repeatable
    #[arg(long, value_name = "PATTERN")]
    keep: Vec<Pattern>,
    /// Cull functions whose names match, however cheap they are; repeatable
    #[arg(long, value_name = "PATTERN")]
    drop: Vec<Pattern>,
}

impl CullOptions {
    pub fn choices(&self) -> Choices {
        Choices { budget: self.budget, keep: self.keep.clone(), drop: self.drop.clone() }
    }
}

fn parse_budget(text: &str) -> Result<f64, &'static str> {
    match text.strip_suffix('%').unwrap_or(text).parse::<f64>() {
        Ok(percent) if percent > 0.0 && percent.is_finite() => Ok(percent),
        _ => Err("expected a percentage above 0"),
    }
}

/// The end of a sentence about what was culled. `overhead` is a fraction.
pub fn overhead_remark(overhead: Option<f64>) -> String {
    match overhead {
        Some(..0.0005) => "; while the program was busy, the hooks left cost under 0.1%".to_owned(),
        Some(share) => {
            format!("; while the program was busy, the hooks left cost about {:.1}%", 100.0 * share)
        }
        None => String::new(),
    }
}
