//! What `funtrace watch` does with an incident: it limits their rate, saves each in a folder of
//! bounded size, runs the user's command, and counts them for Prometheus.

mod command;
mod folder;
mod incident;
mod metrics;
mod rate_limit;

pub use command::IncidentCommand;
pub use folder::{Folder, LOG_NAME, Saved};
pub use incident::{Incident, Value};
pub use metrics::Metrics;
pub use rate_limit::RateLimit;
