//! Leaving out the parked threads, whose sleep would hide the work of the others.

use std::mem::take;

use funtrace_decoder::parked::left_out_line;

use super::Profile;

impl Profile {
    pub fn leave_out_parked(&mut self) {
        let parked = take(&mut self.parked);
        if !parked.is_empty() {
            let frames: Vec<_> = self.frames().map(|frame| Some(self[frame])).collect();
            self.retain(|thread| !parked.contains(&thread), &frames, "");
            let names: Vec<_> = parked.iter().map(|&thread| self[thread].name.clone()).collect();
            self.left_out_threads.extend(names);
        }
    }

    /// Leaves them out only if every run has the same ones. Else a thread that was parked in only
    /// one run would seem to have come or gone.
    pub fn leave_out_parked_in_all<'a>(runs: impl IntoIterator<Item = &'a mut Profile>) {
        let runs: Vec<&mut Profile> = runs.into_iter().collect();
        let names = |run: &Profile| {
            let mut names: Vec<_> = run.parked.iter().map(|&id| run[id].name.clone()).collect();
            names.sort();
            names
        };
        if runs.windows(2).all(|pair| names(pair[0]) == names(pair[1])) {
            runs.into_iter().for_each(Profile::leave_out_parked);
        }
    }

    /// The line that tells of the threads that were left out. It may hold control characters.
    pub fn left_out_line(&self) -> Option<String> {
        left_out_line(&self.left_out_threads, str::to_owned)
    }
}
