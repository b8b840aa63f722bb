//! Reading the files that a digest is made from.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::session::Session;
use super::stacks::Stacks;
use super::summary::{self, Capture, Line};
use super::{Body, Digest, Options, Timeline};
use crate::load::{Input, LoadError, Loader, Problem, Stream, input_name};

impl Digest {
    /// Digests a trace or a summary file, or stdin for `-`.
    pub fn load(loader: Loader, path: &Path, options: &Options) -> Result<Digest, LoadError> {
        let mut reader =
            Reader { loader: &Loader { keep_marks: true, ..loader }, warnings: Vec::new() };
        let stacks =
            options.stacks.as_deref().map(|path| reader.stacks(path, options.top)).transpose()?;
        let body = reader.body(path, options)?;
        let input = path
            .file_name()
            .filter(|_| path != "-")
            .map_or(input_name(path), |name| name.display().to_string());
        Ok(Digest { input, body, stacks, warnings: reader.warnings })
    }
}

struct Reader<'a> {
    loader: &'a Loader,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    fn body(&mut self, path: &Path, options: &Options) -> Result<Body, LoadError> {
        let unusable = |reason: &str| error_in(path)(Problem::Unusable(reason.to_owned()));
        let stream = self.open(path)?;
        if summary::recognises(stream.unread()) {
            let session = Session::new(&self.lines(path, stream)?);
            let reason =
                "this summary has no intervals; to digest one of its captures, give that trace";
            return session.map(Body::Session).ok_or_else(|| unusable(reason));
        }
        let capture = self.capture(path, options.summary.as_deref())?;
        let input = if path != "-" && path.is_file() {
            self.loader.load(path)?
        } else {
            self.loader.read(&input_name(path), stream.into_reader())?
        };
        let Input::Trace(mut trace, marks) = input else {
            return Err(unusable(
                "it is a profile, with no timeline to cut into frames; `funtrace report` reads it",
            ));
        };
        self.warnings.append(&mut trace.warnings);
        marks.add_thread_states_to(&mut trace);
        Ok(Body::Timeline(
            Timeline::new(&trace, &marks, capture, options).map_err(error_in(path))?.into(),
        ))
    }

    /// A summary that merely lies beside the trace must not keep it from being digested.
    fn capture(
        &mut self,
        trace: &Path,
        given: Option<&Path>,
    ) -> Result<Option<Capture>, LoadError> {
        if let Some(path) = given {
            let capture = summary::capture_of(trace, &self.lines(path, self.open(path)?)?);
            if capture.is_none() {
                self.warnings.push(format!(
                    "{}: no line names {}",
                    input_name(path),
                    input_name(trace)
                ));
            }
            return Ok(capture);
        }
        let mut lines = Vec::new();
        for path in if trace == "-" { Vec::new() } else { summary::files_beside(trace) } {
            match self.open(&path).and_then(|stream| self.lines(&path, stream)) {
                Ok(more) => lines.extend(more),
                Err(error) => self.warnings.push(format!("{error}; the file is ignored")),
            }
        }
        Ok(summary::capture_of(trace, &lines))
    }

    fn lines(&mut self, path: &Path, stream: Stream) -> Result<Vec<Line>, LoadError> {
        let warn =
            |problem| self.warnings.push(format!("{}, so it is skipped", error_in(path)(problem)));
        summary::read(stream, warn).map_err(error_in(path))
    }

    fn stacks(&mut self, path: &Path, top: usize) -> Result<Stacks, LoadError> {
        let mut profile = self.loader.load(path)?.into_profile();
        self.warnings.append(&mut profile.warnings);
        Ok(Stacks::new(profile, top))
    }

    fn open(&self, path: &Path) -> Result<Stream<'a>, LoadError> {
        let source: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).map_err(|cause| error_in(path)(cause.into()))?)
        };
        Stream::open(source, &self.loader.monitor).map_err(error_in(path))
    }
}

fn error_in(path: &Path) -> impl Fn(Problem) -> LoadError {
    |problem| LoadError { input: input_name(path), problem }
}
