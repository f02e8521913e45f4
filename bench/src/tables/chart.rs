//! One SVG of our times as shares of a peer's.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::Result;
use crate::measure::figure;

const OURS: RGBColor = RGBColor(0, 114, 178);
const THEIRS: RGBColor = RGBColor(176, 176, 176);
const FONT: &str = "sans-serif";
/// Places and sizes, in pixels.
const TOP: i32 = 48;
const LEFT: i32 = 250;
const LONGEST_BAR: f64 = 420.0;
const BAR: i32 = 17;
const PAIR: i32 = 46;

/// One operation, with the peer's milliseconds and then ours.
pub(super) type Pair<'a> = (&'a str, [f64; 2]);

pub(super) fn draw(peer: &str, pairs: &[Pair], path: &Path) -> Result<()> {
    let root = SVGBackend::new(path, (780, (TOP + PAIR * pairs.len() as i32) as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let write = |text: &str, at: (i32, i32), side: HPos| {
        root.draw(&Text::new(text, at, TextStyle::from((FONT, 18)).pos(Pos::new(side, VPos::Center))))
    };
    write("Time; shorter is better", (LEFT - 12, 20), HPos::Right)?;
    for (name, colour, x) in [(peer, THEIRS, LEFT), ("Lalian", OURS, LEFT + 170)] {
        root.draw(&Rectangle::new([(x, 12), (x + BAR, 12 + BAR)], colour.filled()))?;
        write(name, (x + BAR + 8, 20), HPos::Left)?;
    }
    for ((name, times), top) in pairs.iter().zip((TOP..).step_by(PAIR as usize)) {
        write(name, (LEFT - 12, top + BAR), HPos::Right)?;
        for (time, colour, top) in [(times[0], THEIRS, top), (times[1], OURS, top + BAR)] {
            let end = LEFT + (LONGEST_BAR * time / times[0].max(times[1])) as i32;
            root.draw(&Rectangle::new([(LEFT, top), (end, top + BAR - 1)], colour.filled()))?;
            write(&format!("{} ms", figure(time)), (end + 8, top + BAR / 2), HPos::Left)?;
        }
    }
    Ok(root.present()?)
}
