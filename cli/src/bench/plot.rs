//! The results as a picture: a panel for each suite, a line for each case.

use plotters::coord::Shift;
use plotters::prelude::*;

use super::cases::Suite;
use super::report::{Report, Timing, series, size_name};

type Drawn<T> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

const PANEL: (u32, u32) = (480, 320);
const HEADING: u32 = 64;
const FONT: &str = "sans-serif";
/// Colour-blind readers can tell these apart.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];

pub(super) fn draw(report: &Report) -> Drawn<String> {
    let suites = report.suites().count() as u32;
    let (columns, rows) = (suites.min(2), suites.div_ceil(2));
    let mut svg = String::new();
    let size = (columns * PANEL.0, HEADING + rows * PANEL.1);
    {
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let (heading, body) = page.split_vertically(HEADING);
        for (line, top) in report.job.to_string().lines().zip([14, 36]) {
            heading.draw_text(line, &(FONT, 17).into(), (16, top))?;
        }
        let panels = body.split_evenly((rows as usize, columns as usize));
        report.suites().zip(&panels).try_for_each(|(suite, panel)| draw_suite(suite, panel))?;
        page.present()?;
    }
    Ok(svg)
}

fn draw_suite(timings: &[Timing], panel: &DrawingArea<SVGBackend, Shift>) -> Drawn<()> {
    let suite = timings[0].suite;
    let longest = timings.iter().map(Timing::size).max().unwrap_or(0).max(16);
    let figures = || timings.iter().map(Timing::figure);
    let (least, most) = (figures().fold(f64::MAX, f64::min), figures().fold(0.0, f64::max));
    // Both axes are logarithmic, and the upright one spans whole powers of ten.
    let powers = 3.0..(longest as f64).log2();
    let decade = |figure: f64| 10f64.powf(figure.log10().floor());
    let decades = 0.95 * decade(least)..10.5 * decade(most);
    let mut chart = ChartBuilder::on(panel)
        .caption(suite.name(), (FONT, 20))
        .margin(12)
        .margin_right(28)
        .x_label_area_size(42)
        .y_label_area_size(68)
        .build_cartesian_2d(powers.clone(), decades.log_scale())?;

    let (varied, unit) = suite.axes();
    chart
        .configure_mesh()
        .x_desc(format!("bytes per {varied}"))
        .y_desc(unit)
        .x_labels(7.min((powers.end - powers.start) as usize + 1))
        .x_label_formatter(&|power| size_name(power.exp2().round() as usize))
        .y_label_formatter(&|figure| (*figure as f32).to_string())
        .label_style((FONT, 15))
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.12))
        .draw()?;

    for (case, colour) in series(timings).zip(COLOURS) {
        let point = |timing: &Timing| ((timing.size() as f64).log2(), timing.figure());
        let points: Vec<_> = match case {
            // A barrier has no size, so it is a level line.
            [only] if only.size() == 0 => {
                vec![(powers.start, only.figure()), (powers.end, only.figure())]
            }
            _ => case.iter().map(point).collect(),
        };
        let stroke = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, stroke.filled()).point_size(2))?
            .label(case[0].case)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
    }
    if series(timings).count() > 1 {
        let corner = match suite {
            Suite::Layouts => SeriesLabelPosition::LowerRight,
            _ => SeriesLabelPosition::UpperLeft,
        };
        chart.configure_series_labels().position(corner).label_font((FONT, 15)).draw()?;
    }
    Ok(())
}
