//! Callgrind's format, which cachegrind, Xdebug and pprof write too.

mod flow;
mod forest;
mod graph;
mod share;
mod short_cycles;
mod tree;

use std::path::{Path, PathBuf};

use funtrace_decoder::trace::Nanos;
use rustc_hash::FxHashMap;

use super::monitor::REPORT_EVERY;
use super::{Problem, Stream, check_event_count, quoted};
use crate::profile::{EventId, Frame, IndexMap, Name, slot};
use crate::{Cost, Profile};
use graph::{Graph, Site};
use tree::to_profile;

pub fn recognises(head: &[u8]) -> bool {
    const HEADERS: [&[u8]; 9] = [
        b"version:",
        b"creator:",
        b"events:",
        b"positions:",
        b"cmd:",
        b"pid:",
        b"desc:",
        b"part:",
        b"event:",
    ];
    let mut lines = head.split(|&byte| byte == b'\n' || byte == b'\r').map(<[u8]>::trim_ascii);
    let first =
        lines.clone().find(|line| !line.is_empty() && !line.starts_with(b"#")).unwrap_or_default();
    head.starts_with(b"# callgrind format")
        || (HEADERS.iter().any(|header| first.starts_with(header))
            && lines.any(|line| line.starts_with(b"events:")))
}

/// Under `--separate-threads`, valgrind leaves an empty `NAME` beside `NAME-01`, `NAME-02` and so
/// on.
pub fn is_placeholder(path: &Path, inputs: &[PathBuf]) -> bool {
    let mut first_thread = path.as_os_str().to_owned();
    first_thread.push("-01");
    path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0)
        && inputs.contains(&first_thread.into())
}

pub fn read(mut stream: Stream, skip_stacks: bool) -> Result<Profile, Problem> {
    let mut parser = Parser { positions: 1, line_position: Some(0), ..Parser::default() };
    let monitor = stream.monitor();
    monitor.set_sample_noun("line");
    let mut lines = 0u64;
    while let Some(line) = stream.next_line()? {
        parser.line(line).map_err(|cause| stream.malformed_line(cause))?;
        lines += 1;
        if lines.is_multiple_of(REPORT_EVERY) && !parser.columns.is_empty() {
            monitor.report(lines, Nanos(0), || {
                to_profile(&parser.graphs, parser.profile.clone(), skip_stacks)
            })?;
        }
    }
    monitor.set_samples(lines, Nanos(0));
    if parser.columns.is_empty() {
        return Err(stream.malformed_line("the file ends with no `events:` line"));
    }
    if parser.calls.is_some() || (parser.is_valgrind && !parser.has_totals) {
        parser
            .profile
            .warnings
            .push("the file is cut short; the costs before that are used".to_owned());
    }
    Ok(to_profile(&parser.graphs, parser.profile, skip_stacks))
}

/// The format abbreviates a repeated name to a number. Each kind of name is numbered separately.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NameKind {
    Module,
    File,
    Function,
}

#[derive(Default)]
struct Parser {
    /// Holds the names and the events until the graphs become its trees.
    profile: Profile,
    /// The graph of each thread. Only `--separate-threads` makes valgrind name the thread.
    graphs: IndexMap<Option<u64>, Graph>,
    thread: Option<u64>,
    names_by_number: FxHashMap<(NameKind, u64), Name>,
    /// The event of each cost in this part.
    columns: Vec<EventId>,
    /// How many positions start a cost line, and which of them is the source line.
    positions: usize,
    line_position: Option<usize>,
    /// Where the next cost belongs.
    current: Frame,

    callee: Name,
    /// The count of a `calls=` line whose cost line comes next.
    calls: Option<u64>,
    is_valgrind: bool,
    has_totals: bool,
}

impl Parser {
    fn line(&mut self, line: &[u8]) -> Result<(), String> {
        match line.first() {
            None | Some(b'#') => return Ok(()),
            Some(b'0'..=b'9' | b'+' | b'-' | b'*') => return self.costs(line),
            _ => {}
        }
        let key_length = line
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
            .count();
        match line.split_at(key_length) {
            (key, [b'=', value @ ..]) => self.specification(key, value.trim_ascii()),
            (key, [b':', value @ ..]) => self.header(key, value.trim_ascii()),
            _ => Err(format!("expected a header, a name or costs, found {}", quoted(line))),
        }
    }

    fn header(&mut self, key: &[u8], value: &[u8]) -> Result<(), String> {
        match key {
            b"events" => {
                self.columns.clear();
                for name in words(value) {
                    self.columns.push(self.profile.add_event(&String::from_utf8_lossy(name)));
                    check_event_count(self.columns.len().max(self.profile.events().len()))?;
                }
            }
            b"positions" => {
                self.positions = words(value).count();
                self.line_position = words(value).position(|word| word == b"line");
            }
            b"creator" => self.is_valgrind = value.starts_with(b"callgrind-"),
            b"thread" => self.thread = number(value).ok(),
            b"totals" => self.has_totals = true,
            _ => {}
        }
        Ok(())
    }

    fn specification(&mut self, key: &[u8], value: &[u8]) -> Result<(), String> {
        match key {
            b"ob" => self.current.module = self.name(NameKind::Module, value)?,
            b"fl" | b"fi" | b"fe" => self.current.file = self.name(NameKind::File, value)?,
            b"fn" => {
                self.current.function = self.name(NameKind::Function, value)?;
                self.current.function_file = self.current.file;
            }
            b"cfn" => self.callee = self.name(NameKind::Function, value)?,
            // These may define a number that later lines use.
            b"cob" => {
                self.name(NameKind::Module, value)?;
            }
            b"cfi" | b"cfl" | b"jfi" => {
                self.name(NameKind::File, value)?;
            }
            b"jfn" | b"frfn" => {
                self.name(NameKind::Function, value)?;
            }
            b"calls" => self.calls = Some(number(words(value).next().unwrap_or_default())?),
            _ => {}
        }
        Ok(())
    }

    /// Reads `name`, `(7) name` or `(7)`.
    fn name(&mut self, kind: NameKind, text: &[u8]) -> Result<Name, String> {
        let compressed = text.strip_prefix(b"(").and_then(|rest| {
            let (digits, name) = rest.split_at(rest.iter().position(|&byte| byte == b')')?);
            Some((number(digits).ok()?, name[1..].trim_ascii()))
        });
        let mut intern = |name: &[u8]| match name {
            b"???" if kind != NameKind::Function => Name::UNKNOWN,
            _ => self.profile.names.intern_bytes(name),
        };
        match compressed {
            None => Ok(intern(text)),
            Some((id, b"")) => match self.names_by_number.get(&(kind, id)) {
                Some(&name) => Ok(name),
                // pprof writes an unknown file or module as a number with an empty name.
                None if kind != NameKind::Function => Ok(Name::UNKNOWN),
                None => Err(format!("function ({id}) is used before it is named")),
            },
            Some((id, name)) => {
                let name = intern(name);
                self.names_by_number.insert((kind, id), name);
                Ok(name)
            }
        }
    }

    fn costs(&mut self, line: &[u8]) -> Result<(), String> {
        if self.columns.is_empty() {
            return Err("costs come before the `events:` line".to_owned());
        }
        let mut words = words(line);
        for (position, word) in words.by_ref().take(self.positions).enumerate() {
            let previous = u64::from(self.current.line);
            let value = match word {
                b"*" => previous,
                [b'+', step @ ..] => previous.saturating_add(number(step)?),
                [b'-', step @ ..] => previous.saturating_sub(number(step)?),
                _ => number(word)?,
            };
            if Some(position) == self.line_position {
                self.current.line = value.try_into().unwrap_or(0);
            }
        }
        let site =
            Site { function: self.current.function, frame: self.profile.add_frame(self.current) };
        let graph = self.graphs.entry(self.thread).or_default();
        let costs = match self.calls.take() {
            Some(calls) => graph.call_costs(site, self.callee, calls),
            None => graph.self_costs(site),
        };
        for (column, word) in words.enumerate() {
            let event = self.columns.get(column).ok_or("there are more costs than events")?;
            // Xdebug's memory costs are negative when memory is freed.
            *slot(costs, event.index()) += match word {
                b"." => Cost::ZERO,
                _ => match Cost::parse(word) {
                    Some(cost) => cost,
                    None => number(word)?.into(),
                },
            };
        }
        Ok(())
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn number(word: &[u8]) -> Result<u64, String> {
    let (digits, radix) = word.strip_prefix(b"0x").map_or((word, 10), |digits| (digits, 16));
    let number =
        str::from_utf8(digits).ok().and_then(|digits| u64::from_str_radix(digits, radix).ok());
    number.ok_or_else(|| format!("expected a number, found {}", quoted(word)))
}
