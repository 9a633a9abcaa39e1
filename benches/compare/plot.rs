//! Draws the lags as an SVG strip plot.

use crate::measure::median;

pub struct Row {
    pub name: String,
    /// In milliseconds.
    pub late: Vec<f64>,
    pub early: usize,
    pub ours: bool,
}

const AXIS_LEFT: f64 = 320.0;
const DECADE: f64 = 110.0;
const ROW: usize = 34;

pub fn draw(rows: &[Row], installs: usize) -> String {
    let x = |millis: f64| AXIS_LEFT + DECADE * millis.clamp(1.0, 10_000.0).log10();
    let bottom = 50 + ROW * rows.len();
    let text = |x: f64, y: usize, style: &str, words: &str| {
        format!(r#"<text x="{x:.0}" y="{y}" {style}>{words}</text>"#)
    };
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 790 {}" font-family="sans-serif" font-size="13">"#,
            bottom + 32
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        text(
            10.0,
            22,
            r#"font-weight="bold""#,
            &format!(
                "How long after the webhook worked each method opened, over {installs} installs (bar: median)"
            ),
        ),
    ];
    for (millis, label) in [
        (1.0, "1 ms"),
        (10.0, "10 ms"),
        (100.0, "100 ms"),
        (1000.0, "1 s"),
        (10_000.0, "10 s"),
    ] {
        parts.push(format!(
            r##"<path d="M{:.0} 40V{bottom}" stroke="#ddd"/>"##,
            x(millis)
        ));
        parts.push(text(
            x(millis),
            bottom + 18,
            r#"text-anchor="middle""#,
            label,
        ));
    }
    for (index, row) in rows.iter().enumerate() {
        let y = 60 + ROW * index;
        let (color, weight) = if row.ours {
            ("#0969da", r#"font-weight="bold""#)
        } else {
            ("#57606a", "")
        };
        parts.push(text(10.0, y + 4, weight, &row.name));
        if row.early > 0 {
            parts.push(text(
                AXIS_LEFT - 10.0,
                y + 4,
                r##"text-anchor="end" fill="#cf222e""##,
                &format!("{} too early", row.early),
            ));
        }
        for (dot, lag) in row.late.iter().enumerate() {
            parts.push(format!(
                r#"<circle cx="{:.1}" cy="{}" r="3.5" fill="{color}" opacity="0.5"/>"#,
                x(*lag),
                y - 6 + dot % 5 * 3
            ));
        }
        if !row.late.is_empty() {
            parts.push(format!(
                r#"<path d="M{:.1} {}v26" stroke="black" stroke-width="2"/>"#,
                x(median(row.late.clone())),
                y - 13
            ));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
