//! Kubernetes resource quantities.

use crate::model::scheduling::CPU;

/// Millicores for `cpu`, and the base unit for any other resource. `None` if `text` is not a quantity.
pub fn parse_quantity(resource: &str, text: &str) -> Option<i64> {
    const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let binary = BINARY_SUFFIXES.iter().zip(1..).map(|(name, power)| (name, 1024_f64.powi(power)));
    let decimal = DECIMAL_SUFFIXES.iter().zip(-3..).map(|(name, power)| (name, 1000_f64.powi(power)));
    let (_, multiplier) = binary.chain(decimal).find(|(name, _)| **name == suffix)?;
    let scale = if resource == CPU { 1000.0 } else { 1.0 };
    // The conversion saturates.
    Some((number.parse::<f64>().ok()? * multiplier * scale).round() as i64)
}

#[cfg(test)]
mod tests {
    use super::parse_quantity;

    #[test]
    fn every_notation_is_parsed() {
        for (resource, text, expected) in [
            ("cpu", "2", Some(2000)),
            ("cpu", "1930m", Some(1930)),
            ("cpu", "0.1", Some(100)),
            ("memory", "1.5Gi", Some(3 << 29)),
            ("memory", "129M", Some(129_000_000)),
            ("memory", "129e6", Some(129_000_000)),
            ("memory", "1E", Some(1_000_000_000_000_000_000)),
            ("memory", "100Ei", Some(i64::MAX)),
            ("memory", "1GB", None),
            ("memory", "", None),
        ] {
            assert_eq!(parse_quantity(resource, text), expected, "{text}");
        }
    }
}
