//! Bars on both sides of zero, as SVG.

use super::Change;
use crate::Unit;
use crate::text::escape::{shorten, xml};
use crate::text::{SVG_CHARACTER_WIDTH, units};

const WIDTH: f64 = 1000.0;
const MARGIN: f64 = 16.0;
const HEADER_HEIGHT: f64 = 64.0;
const ROW_HEIGHT: f64 = 24.0;
const MAX_NAME_CHARACTERS: usize = 48;

pub struct Bar {
    pub name: String,
    /// All bars use the same unit, which may be any. A positive value is a change for the worse.
    pub value: f64,
    /// Half the width of the whisker, in the same unit.
    pub noise: Option<f64>,
    /// The value in words, shown beside the bar.
    pub label: String,
}

impl Bar {
    pub fn of(name: &str, change: &Change, unit: Unit) -> Bar {
        let percent = change.percent().map_or("added".to_owned(), units::percent_change);
        Bar {
            name: name.to_owned(),
            value: change.change().to_f64(),
            noise: change.noise.map(|noise| noise.to_f64()),
            label: format!("{} ({percent})", units::change(change.change(), unit)),
        }
    }

    fn colour(&self) -> &'static str {
        match self.value {
            value if self.noise.is_some_and(|noise| value.abs() <= noise) => "#b8b8b8",
            ..0.0 => "#3b7dc4",
            _ => "#d6493a",
        }
    }
}

/// Red bars grow to the right and blue ones to the left. Bars within their noise are grey.
pub fn bar_plot(title: &str, subtitle: &str, bars: &[Bar]) -> String {
    let widest = |width: &dyn Fn(&Bar) -> usize| {
        bars.iter().map(width).max().unwrap_or(0) as f64 * SVG_CHARACTER_WIDTH
    };
    let names_end = MARGIN + widest(&|bar| bar.name.chars().count().min(MAX_NAME_CHARACTERS));
    let left = names_end + MARGIN;
    let right = WIDTH - 2.0 * MARGIN - widest(&|bar| bar.label.chars().count());
    // How far the bars and their whiskers go to one side of zero.
    let extent = |sign: f64| {
        bars.iter().map(|bar| sign * bar.value + bar.noise.unwrap_or(0.0)).fold(0.0, f64::max)
    };
    let scale = (right - left) / (extent(-1.0) + extent(1.0)).max(f64::MIN_POSITIVE.sqrt());
    let zero = left + extent(-1.0) * scale;
    let bottom = HEADER_HEIGHT + ROW_HEIGHT * bars.len() as f64;

    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="26" font-size="16" font-weight="bold">{title}</text>
<text x="{MARGIN}" y="46" fill="#555">{subtitle}</text>
"##,
        height = bottom + MARGIN,
        title = xml(title),
        subtitle = xml(subtitle),
    );
    for (index, bar) in bars.iter().enumerate() {
        let top = HEADER_HEIGHT + ROW_HEIGHT * index as f64;
        let end = zero + bar.value * scale;
        let whisker = bar.noise.filter(|&noise| noise > 0.0).map_or(String::new(), |noise| {
            let from = end - noise * scale;
            let length = 2.0 * noise * scale;
            format!(r##"<path d="M{from:.1} {} v8 m0 -4 h{length:.1} m0 -4 v8" stroke="#222" fill="none"/>"##, top + 8.0)
        });
        svg += &format!(
            r##"<g><title>{name}: {label}</title><rect y="{top}" width="100%" height="{ROW_HEIGHT}" fill="{stripe}"/>
<text x="{names_end:.1}" y="{baseline}" text-anchor="end">{short_name}</text>
<rect x="{x:.1}" y="{y}" width="{width:.1}" height="16" fill="{colour}"/>{whisker}
<text x="{label_end}" y="{baseline}" text-anchor="end">{label}</text></g>
"##,
            name = xml(&bar.name),
            short_name = xml(&shorten(&bar.name, MAX_NAME_CHARACTERS)),
            label = xml(&bar.label),
            stripe = if index % 2 == 0 { "#f5f5f5" } else { "#fff" },
            baseline = top + 16.0,
            x = zero.min(end),
            y = top + 4.0,
            width = (end - zero).abs().max(1.0),
            colour = bar.colour(),
            label_end = WIDTH - MARGIN,
        );
    }
    svg + &format!("<path d=\"M{zero:.1} {HEADER_HEIGHT} V{bottom}\" stroke=\"#222\"/>\n</svg>\n")
}
