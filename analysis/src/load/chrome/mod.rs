//! Chrome trace JSON, in its array and object forms.

mod events;
mod json;
mod slices;

use funtrace_decoder::Trace;

use super::monitor::REPORT_EVERY;
use super::{Marks, Problem, Stream};
use crate::Profile;
use events::{ChromeEvent, TraceBuilder};
use json::{Stop, Value, scan, skip_value};

/// Collapsed stacks may start with `[unknown]` or `{main}`, so the bracket alone does not tell.
pub fn recognises(head: &[u8]) -> bool {
    let mut bytes = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (bytes.next(), bytes.next()),
        (Some(b'['), None | Some(b'{' | b']' | b',')) | (Some(b'{'), Some(b'"' | b'}'))
    )
}

pub fn read(mut stream: Stream, keep_marks: bool) -> Result<(Trace, Marks), Problem> {
    let mut builder = TraceBuilder::new(keep_marks);
    stream.monitor().set_sample_noun("event");
    let is_whole = match scan(&mut stream, |json| json.skip_if(b'{'))? {
        Some(true) => read_object(&mut stream, &mut builder)?,
        // The format lets a writer leave the array open.
        _ => {
            read_array(&mut stream, &mut builder)?
                || matches!(stream.unread().trim_ascii(), b"" | b",")
        }
    };
    if is_whole {
        scan(&mut stream, |json| match json.skip_if(b',').and_then(|_| json.peek()) {
            Ok(_) => Err::<(), _>(json.expected("the end of the trace")),
            Err(stop) => Err(stop),
        })?;
    } else {
        let cut = stream.malformed_at(stream.unread().len(), "the file is cut short");
        if builder.count == 0 {
            return Err(cut);
        }
        builder.warnings.push(format!("{cut}; the events before that are used"));
    }
    stream.monitor().set_samples(builder.count, builder.span());
    Ok(builder.finish())
}

/// Returns whether the object was closed.
fn read_object(stream: &mut Stream, builder: &mut TraceBuilder) -> Result<bool, Problem> {
    let mut has_events = false;
    loop {
        let next = scan(stream, |json| {
            json.skip_if(b',')?;
            if json.skip_if(b'}')? { Ok(None) } else { Ok(Some(json.key()?.to_vec())) }
        })?;
        let Some(key_or_end) = next else { return Ok(false) };
        let is_whole = match key_or_end.as_deref() {
            None if has_events => return Ok(true),
            None => {
                return Err(
                    stream.malformed_at(0, "this JSON is no Chrome trace: it has no `traceEvents`")
                );
            }
            Some(b"traceEvents") => {
                has_events = true;
                read_array(stream, builder)?
            }
            Some(b"otherData") => {
                let writer =
                    scan(stream, |json| Ok(json.value()?.member("writer").map(Value::to_text)))?;
                builder.is_from_funtrace =
                    matches!(&writer, Some(Some(writer)) if writer == "funtrace");
                writer.is_some()
            }
            Some(b"systemTraceEvents") if builder.keep_marks => {
                let mut text = Vec::new();
                let is_whole = skip_value(stream, |piece| text.extend_from_slice(piece))?;
                if let [b'"', text @ .., b'"'] = text.trim_ascii() {
                    builder.marks.system_trace = Value { text, is_string: true }.to_text();
                }
                is_whole
            }
            Some(_) => skip_value(stream, |_| {})?,
        };
        if !is_whole {
            return Ok(false);
        }
    }
}

/// Returns whether the array was closed.
fn read_array(stream: &mut Stream, builder: &mut TraceBuilder) -> Result<bool, Problem> {
    if scan(stream, |json| json.expect(b'['))?.is_none() {
        return Ok(false);
    }
    loop {
        let is_closed = scan(stream, |json| {
            json.skip_if(b',')?;
            if json.skip_if(b']')? {
                return Ok(true);
            }
            let mut event = ChromeEvent::default();
            json.members(&mut |key, value| event.set(key, value))?;
            builder.add(&event).map_err(Stop::Malformed)?;
            Ok(false)
        })?;
        match is_closed {
            None => return Ok(false),
            Some(true) => return Ok(true),
            Some(false) => {}
        }
        if builder.count.is_multiple_of(REPORT_EVERY) {
            stream.monitor().report_later(builder.count, builder.span(), || {
                let builder = builder.clone();
                move || Profile::from_trace(&builder.finish().0)
            })?;
        }
    }
}
