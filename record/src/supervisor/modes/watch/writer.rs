//! The thread that names, explains and saves incidents, and keeps the metrics.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
use funtrace_decoder::parallel;
use funtrace_decoder::symbols::Binary;

use super::draft::{IncidentDraft, Origin};
use super::{OutputOptions, heap};
use crate::code::Modules;
use crate::incidents::{Folder, IncidentCommand, Metrics};
use crate::process;
use crate::{Notice, Notices, WatchNotice};

/// Each takes up to a few megabytes. While this many are waiting, further incidents are skipped.
const MAX_WAITING_DRAFTS: usize = 32;
/// Failures and skipped incidents are reported at most this often.
const REPORT_PERIOD: Duration = Duration::from_secs(10);

enum Job {
    Save(Box<IncidentDraft>),
    Count(Counts),
}

pub struct Counts {
    /// For each function, the seconds and the number of its calls since the last time.
    pub new_calls: Vec<(String, Vec<(f64, u64)>)>,
    /// The slow calls so far that were not handed to the writer.
    pub skipped: u64,
}

pub struct Writer {
    jobs: Option<Sender<Job>>,
    waiting_drafts: Arc<AtomicUsize>,
    causes: Receiver<Vec<String>>,
    /// Until [`Writer::start`].
    unstarted: Option<(Worker, Receiver<Job>)>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn open(
        options: OutputOptions,
        modules: Arc<Modules>,
        notices: Notices,
    ) -> anyhow::Result<Writer> {
        let own_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let metrics = options.metrics.map(Metrics::new);
        metrics.as_ref().map(Metrics::write).transpose()?;
        let waiting_drafts = Arc::new(AtomicUsize::new(0));
        let (cause_sender, causes) = mpsc::channel();
        let worker = Worker {
            folder: Folder::open(&options.folder, options.max_size)?,
            origin: Origin { host: options.host.unwrap_or_else(own_name), labels: options.labels },
            modules,
            libraries: Arc::default(),
            command_line: options.command,
            command: None,
            metrics,
            waiting_drafts: waiting_drafts.clone(),
            causes: cause_sender,
            skipped: 0,
            unsaved: 0,
            reported_skips: 0,
            skip_reports: ReportLimit::default(),
            save_failure_reports: ReportLimit::default(),
            metrics_failure_reports: ReportLimit::default(),
            notices,
        };
        let (sender, receiver) = mpsc::channel();
        Ok(Writer {
            jobs: Some(sender),
            waiting_drafts,
            causes,
            unstarted: Some((worker, receiver)),
            thread: None,
        })
    }

    /// Call this once the supervisor has blocked its signals, so that the thread has them blocked too.
    pub fn start(&mut self) -> anyhow::Result<()> {
        if let Some((worker, jobs)) = self.unstarted.take() {
            let thread =
                parallel::thread_builder().and_then(|builder| builder.spawn(|| worker.serve(jobs)));
            self.thread = Some(thread.context("cannot start the thread that saves incidents")?);
        }
        Ok(())
    }

    pub fn has_room(&self) -> bool {
        self.waiting_drafts.load(Relaxed) < MAX_WAITING_DRAFTS
    }

    pub fn save(&self, mut draft: IncidentDraft) {
        draft.trim_other_threads();
        self.waiting_drafts.fetch_add(1, Relaxed);
        self.send(Job::Save(Box::new(draft)));
    }

    pub fn count(&self, counts: Counts) {
        self.send(Job::Count(counts));
    }

    /// The functions that the incidents since the last time were traced to.
    pub fn take_causes(&self) -> Vec<String> {
        self.causes.try_iter().flatten().collect()
    }

    fn send(&self, job: Job) {
        if let Some(jobs) = &self.jobs {
            // If the thread could not start, that has been reported.
            let _ = jobs.send(job);
        }
    }

    /// Returns once everything is written.
    pub fn finish(&mut self) {
        // Closing the channel ends the thread.
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct Worker {
    folder: Folder,
    origin: Origin,
    modules: Arc<Modules>,
    /// Unpacking a library's debug information takes far longer than the rest of an incident.
    libraries: Arc<Mutex<VecDeque<Arc<Binary>>>>,
    command_line: Option<std::ffi::OsString>,
    command: Option<IncidentCommand>,
    metrics: Option<Metrics>,
    waiting_drafts: Arc<AtomicUsize>,
    causes: Sender<Vec<String>>,
    skipped: u64,
    /// The incidents that could not be written.
    unsaved: u64,
    reported_skips: u64,
    skip_reports: ReportLimit,
    save_failure_reports: ReportLimit,
    metrics_failure_reports: ReportLimit,
    notices: Notices,
}

/// Keeps a lasting trouble from flooding stderr.
#[derive(Default)]
pub struct ReportLimit(Option<Instant>);

impl ReportLimit {
    pub fn allows_one(&mut self) -> bool {
        self.0.take_if(|last| last.elapsed() >= REPORT_PERIOD);
        let is_allowed = self.0.is_none();
        self.0.get_or_insert_with(Instant::now);
        is_allowed
    }
}

impl Worker {
    fn serve(mut self, jobs: Receiver<Job>) {
        for job in jobs {
            match job {
                Job::Save(draft) => {
                    if let Err(error) = self.save(*draft)
                        && self.save_failure_reports.allows_one()
                    {
                        self.notices.send(Notice::Failure(error.into()));
                    }
                    let was_last = self.waiting_drafts.fetch_sub(1, Relaxed) == 1;
                    if was_last {
                        heap::release_free_pages();
                    }
                }
                Job::Count(counts) => self.count(counts),
            }
        }
        self.skip_reports = ReportLimit::default();
        self.report_skips();
    }

    fn save(&mut self, draft: IncidentDraft) -> anyhow::Result<()> {
        let followed_name = draft.followed_name.clone();
        // A binary that is open has been parsed, and is still there after a deployment has replaced it.
        let mut search = process::search();
        search.recent = Some(self.libraries.clone());
        search.opened.extend(self.modules.binaries());
        let completed = draft.complete(&self.origin, &search);
        let saved = completed.and_then(|(incident, bytes, causes)| {
            let _ = self.causes.send(causes);
            Ok((self.folder.save(incident.clone(), &bytes)?, incident))
        });
        let (saved, incident) =
            saved.inspect_err(|_| self.unsaved += 1).context("cannot save an incident")?;
        if let Some(metrics) = &mut self.metrics {
            metrics
                .add_incident(followed_name.as_ref().unwrap_or(&incident.function), &incident.kind);
        }
        self.notices.send(Notice::Watch(WatchNotice::Saved {
            incident: Box::new(incident),
            path: saved.path.clone(),
        }));
        // The command may read the metrics, so they come first.
        self.write_metrics();
        if let (Some(command_line), None) = (&self.command_line, &self.command) {
            self.command =
                Some(IncidentCommand::start(command_line.clone(), self.notices.clone())?);
        }
        if let Some(command) = &mut self.command {
            command.run(&saved);
        }
        Ok(())
    }

    fn count(&mut self, counts: Counts) {
        self.skipped = counts.skipped;
        self.report_skips();
        if let Some(metrics) = &mut self.metrics {
            for (function, calls) in counts.new_calls {
                metrics.add_calls(&function, calls);
            }
        }
        self.write_metrics();
    }

    fn write_metrics(&mut self) {
        let Some(metrics) = &mut self.metrics else { return };
        metrics.set_skipped(self.skipped + self.unsaved);
        if let Err(error) = metrics.write()
            && self.metrics_failure_reports.allows_one()
        {
            self.notices.send(Notice::Failure(error.into()));
        }
    }

    fn report_skips(&mut self) {
        let count = self.skipped + self.unsaved - self.reported_skips;
        if count > 0 && self.skip_reports.allows_one() {
            self.notices.send(Notice::Watch(WatchNotice::Skipped { count }));
            self.reported_skips += count;
        }
    }
}
