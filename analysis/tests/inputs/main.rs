//! The readers and the views, on inputs whose right answers are known.

mod callgrind;
mod encodings;
mod formats;
mod perf_data;
mod properties;
mod report_csv;
mod views;

use funtrace_analysis::filter::Filter;
use funtrace_analysis::report::{Options, Report};
use funtrace_analysis::text::table::Format;
use funtrace_analysis::{CallTree, Loader, Profile};

const CHROME: &str = include_str!("../samples/chrome.json");
const COLLAPSED: &str = include_str!("../samples/collapsed.txt");
const CALLGRIND: &str = include_str!("../samples/callgrind.out");
const CSV: &str = include_str!("../samples/report.csv");

fn try_load(input: impl AsRef<[u8]>) -> Result<Profile, String> {
    let input = Loader::default().read("in", input.as_ref());
    input.map(|input| input.into_profile()).map_err(|error| error.to_string())
}

fn load(input: impl AsRef<[u8]>) -> Profile {
    try_load(input).unwrap()
}

fn report_with(mut profile: Profile, filter: &Filter, options: &Options) -> String {
    let selection = filter.apply(&mut profile);
    Report::new(&CallTree::new(profile), &selection, options).unwrap().table.render(options.format)
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn columns(names: &str) -> Options {
    Options { format: Format::Csv, columns: words(names), ..Options::default() }
}

/// The rows of a CSV report, without its header.
fn rows(profile: Profile, options: Options) -> Vec<String> {
    report_with(profile, &Filter::default(), &options).lines().skip(1).map(str::to_owned).collect()
}

fn csv(profile: Profile) -> String {
    report_with(profile, &Filter::default(), &columns(""))
}
