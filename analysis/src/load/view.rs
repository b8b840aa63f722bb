//! Which of a timeline's threads and time go into its profile.

use funtrace_decoder::Trace;
use funtrace_decoder::state_filter::{NO_STATES, StateKind, TimeInStates};
use funtrace_decoder::sums::CallSums;

use super::{Input, Problem};
use crate::Profile;

/// The default is all that was measured, and nothing else.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Add the frames and waits that probing saw.
    pub has_samples: bool,
    pub hides_parked: bool,
    /// Count only the time in these states. Empty for all the time.
    pub states: Vec<StateKind>,
}

impl View {
    pub(super) fn runs(&self, input: Input) -> Result<Vec<Profile>, Problem> {
        let mut runs = match input {
            Input::Trace(mut trace, marks) => {
                if !self.states.is_empty() {
                    marks.add_thread_states_to(&mut trace);
                }
                vec![self.profile(*trace)?]
            }
            Input::Profiles(runs) if self.states.is_empty() => runs,
            Input::Profiles(_) => return Err(Problem::Unusable(NO_STATES.to_owned())),
        };
        if self.hides_parked {
            runs.iter_mut().for_each(Profile::leave_out_parked);
        }
        Ok(runs)
    }

    fn profile(&self, mut trace: Trace) -> Result<Profile, Problem> {
        let parked = trace.parked_threads();
        let times = (!self.states.is_empty()).then(|| {
            TimeInStates::of_threads(&trace, &self.states)
                .ok_or_else(|| Problem::Unusable(NO_STATES.to_owned()))
        });
        let times = times.transpose()?;
        if self.has_samples {
            trace.keep_sightings_in(&self.states);
            trace.add_sampled_calls();
        }
        let sums = trace.threads.iter().enumerate().map(|(index, thread)| match &times {
            Some(times) => CallSums::of_part(&thread.calls, |call| times[index].during(call)),
            None => CallSums::of(&thread.calls),
        });
        Ok(Profile::from_sums(&trace, sums, &parked))
    }
}
