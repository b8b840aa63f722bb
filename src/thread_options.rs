//! The options that choose threads, and their time, by what the threads were doing.

use funtrace_analysis::Profile;
use funtrace_analysis::load::View;
use funtrace_decoder::output::printable;
use funtrace_decoder::state_filter::StateKind;

use crate::say;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct ThreadOptions {
    /// Keep only the time in these thread states: running, asleep or waiting-for-cpu
    #[arg(long = "state", value_name = "STATES", value_delimiter = ',')]
    pub states: Vec<StateKind>,
    /// Show also the threads that slept throughout and that nothing waited for
    #[arg(long)]
    pub parked: bool,
}

impl ThreadOptions {
    /// `may_hide_parked` is false for output that programs read, and if the user named threads.
    pub fn view(&self, may_hide_parked: bool) -> View {
        let hides_parked = may_hide_parked && !self.parked;
        View { hides_parked, states: self.states.clone(), ..View::default() }
    }
}

pub fn tell_of_left_out(profile: &Profile) {
    if let Some(line) = profile.left_out_line() {
        say(printable(&line));
    }
}
