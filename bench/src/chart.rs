//! The bar chart of docs/performance.md.

const ROW: usize = 30;
const LABELS: usize = 240;
const LONGEST: f64 = 410.0;

/// An SVG document in which capmesh's own bars stand out.
pub fn bars(title: &str, bars: &[(&str, f64)]) -> String {
    let (most, height) = (bars.iter().map(|(_, value)| *value).fold(0.0, f64::max), 50 + ROW * bars.len());
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        format!(r#"<text x="{LABELS}" y="24" font-weight="bold">{title}</text>"#),
    ];
    for (row, (name, value)) in bars.iter().enumerate() {
        let (top, width) = (40 + ROW * row, (value / most * LONGEST) as usize);
        let colour = if name.starts_with("capmesh") { "#2f5fd0" } else { "#a6adb8" };
        lines.extend([
            format!(r#"<text x="{}" y="{}" text-anchor="end">{name}</text>"#, LABELS - 10, top + 15),
            format!(r#"<rect x="{LABELS}" y="{top}" width="{width}" height="20" fill="{colour}"/>"#),
            format!(r#"<text x="{}" y="{}">{value:.0}</text>"#, LABELS + width + 6, top + 15),
        ]);
    }
    lines.join("\n") + "\n</svg>\n"
}
