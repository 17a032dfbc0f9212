//! The ratios as a bar chart, on a logarithmic axis.

use crate::report::round;

const ROW: usize = 22;
const LABELS: f64 = 470.0;
const DECADE: f64 = 130.0;

pub fn draw(ratios: &[(&str, f64)]) -> String {
    let (bottom, at) = (ROW * (ratios.len() + 2), |ratio: f64| {
        LABELS + DECADE * ratio.log10()
    });
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="{}" font-family="sans-serif" font-size="13">"#,
            bottom + 30
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.to_owned(),
        format!(
            r#"<text x="{LABELS}" y="22" font-weight="bold">How many times faster or smaller than Kubernetes</text>"#
        ),
    ];
    for mark in [1.0, 10.0, 100.0, 1000.0] {
        let x = at(mark);
        parts.push(format!(
            r##"<path d="M{x:.0} 36V{bottom}" stroke="#ddd"/>"##
        ));
        parts.push(format!(
            r##"<text x="{x:.0}" y="{}" text-anchor="middle" fill="#555">{mark}×</text>"##,
            bottom + 18
        ));
    }
    for (index, (label, ratio)) in ratios.iter().enumerate() {
        let (y, end) = (ROW * (index + 2) + 6, at(*ratio));
        let label = label.replace('&', "&amp;").replace('<', "&lt;");
        parts.push(format!(
            r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#,
            LABELS - 8.0,
            y + 4
        ));
        parts.push(format!(
            r##"<path d="M{LABELS} {y}H{end:.0}" stroke="#2b6cb0" stroke-width="14"/>"##
        ));
        parts.push(format!(
            r#"<text x="{:.0}" y="{}">{}×</text>"#,
            end.max(LABELS) + 5.0,
            y + 4,
            round(*ratio)
        ));
    }
    parts.join("\n") + "\n</svg>\n"
}
