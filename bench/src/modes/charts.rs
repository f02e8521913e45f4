//! One SVG for each sweep, with a panel for each metric. Lower is better in all of them.

use std::path::Path;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::Sweep;
use super::trial::{METRICS, Trial};
use crate::Result;

/// Told apart under each kind of colour blindness.
const COLOURS: [(&str, RGBColor); 3] =
    [("mow", RGBColor(0, 114, 178)), ("mor", RGBColor(230, 159, 0)), ("cow", RGBColor(0, 158, 115))];
const FONT: &str = "sans-serif";
/// Values further apart than this get a logarithmic axis.
const WIDEST_LINEAR_RATIO: f64 = 15.0;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn colour(trial: &Trial) -> RGBColor {
    COLOURS.iter().find(|(mode, _)| *mode == trial.mode).map_or(BLACK, |(_, colour)| *colour)
}

pub(super) fn draw(sweep: &Sweep, path: &Path) -> Result<()> {
    let root = SVGBackend::new(path, (1120, 560)).into_drawing_area();
    root.fill(&WHITE)?;
    let (heading, body) = root.split_vertically(60);
    heading.draw(&Text::new(sweep.title.as_str(), (16, 10), (FONT, 24)))?;
    for ((mode, colour), x) in COLOURS.into_iter().zip([24, 104, 184]) {
        heading.draw(&Circle::new((x, 45), 5, colour.filled()))?;
        heading.draw(&Text::new(mode, (x + 12, 38), (FONT, 17)))?;
    }
    heading.draw(&Text::new("Solid: with compaction. Dashed: without. Lower is better.", (270, 38), (FONT, 17)))?;
    for (area, metric) in body.split_evenly((2, 4)).iter().zip(METRICS) {
        let values = || sweep.points.iter().flat_map(|point| &point.trials).map(|trial| trial.figures[metric]);
        let least = values().fold(f64::MAX, f64::min).max(1e-4);
        let most = values().fold(1e-3, f64::max);
        if most / least > WIDEST_LINEAR_RATIO {
            panel(area, sweep, metric, &format!("{metric} (log scale)"), (least / 1.5..most * 1.5).log_scale())?
        } else {
            panel(area, sweep, metric, metric, 0.0..most * 1.1)?
        }
    }
    Ok(root.present()?)
}

fn panel<Y>(area: &Area, sweep: &Sweep, metric: &str, caption: &str, y: Y) -> Result<()>
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let count = sweep.points.len();
    let x = RangedCoordf64::from(-0.3..count as f64 - 0.7);
    let mut chart = ChartBuilder::on(area)
        .caption(caption, (FONT, 18))
        .margin(8)
        .x_label_area_size(24)
        .y_label_area_size(52)
        .build_cartesian_2d(x, y)?;
    let setting =
        |x: &f64| sweep.points.get(x.round() as usize).filter(|_| x.fract() == 0.0).map(|point| point.setting.clone());
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(RGBColor(228, 228, 228))
        .x_labels(count + 1)
        .x_label_formatter(&|x| setting(x).unwrap_or_default())
        .y_labels(6)
        .y_label_formatter(&|y| ((y * 1e4).round() / 1e4).to_string())
        .label_style((FONT, 15))
        .draw()?;
    for (series, trial) in sweep.points.iter().take(1).flat_map(|point| point.trials.iter().enumerate()) {
        let points: Vec<_> = sweep
            .points
            .iter()
            .zip(0..)
            .map(|(point, x)| (f64::from(x), point.trials[series].figures[metric]))
            .collect();
        let line = colour(trial).stroke_width(if trial.compacts { 2 } else { 1 });
        if trial.compacts {
            chart.draw_series(LineSeries::new(points.clone(), line))?;
        } else {
            chart.draw_series(DashedLineSeries::new(points.clone(), 5, 4, line))?;
        }
        chart.draw_series(
            points.into_iter().map(|point| Circle::new(point, 3, if trial.compacts { line.filled() } else { line })),
        )?;
    }
    Ok(())
}
