//! Numbers within bounds, and strings in a format.

use serde_json::{Value, json};

use super::openapi::Schema;

/// The multiple that is nearest to 1 within the bounds, or the `variant`th beside it.
pub fn number(schema: &Schema, variant: usize, integer: bool) -> Option<Value> {
    let (low, high) = (
        schema.minimum.unwrap_or(f64::MIN),
        schema.maximum.unwrap_or(f64::MAX),
    );
    let fits = |value: &f64| {
        (if schema.exclusive_minimum {
            *value > low
        } else {
            *value >= low
        }) && (if schema.exclusive_maximum {
            *value < high
        } else {
            *value <= high
        }) && (!integer || value.fract() == 0.0)
    };
    let step = schema.multiple_of.filter(|step| *step > 0.0).unwrap_or(1.0);
    let start = (1f64.max(low).min(high) / step).ceil();
    let offsets = (0..32)
        .chain((-32..0).rev())
        .map(|offset| (start + f64::from(offset)) * step);
    let middle = schema.multiple_of.is_none().then_some(low.midpoint(high));
    let value = offsets.chain(middle).filter(fits).nth(variant)?;
    Some(if value.fract() == 0.0 {
        json!(value as i64)
    } else {
        json!(value)
    })
}

/// A value for each format that the API server checks. It ignores other formats.
pub fn formatted(format: &str, variant: usize) -> Option<String> {
    let n = variant % 9 + 1;
    Some(match format {
        "date-time" | "datetime" => format!("2030-01-0{n}T00:00:00Z"),
        "date" => format!("2030-01-0{n}"),
        "duration" => format!("{n}h"),
        "byte" => format!("AAA{n}"),
        "uri" => format!("https://probe{n}.invalid/"),
        "email" => format!("probe{n}@probe.invalid"),
        "hostname" => format!("probe{n}.invalid"),
        "ipv4" => format!("192.0.2.{n}"),
        "ipv6" => format!("2001:db8::{n}"),
        "cidr" => format!("192.0.2.{n}/32"),
        "mac" => format!("00:00:5e:00:53:0{n}"),
        "uuid" | "uuid4" => format!("00000000-0000-4000-8000-00000000000{n}"),
        "uuid3" => format!("00000000-0000-3000-8000-00000000000{n}"),
        "uuid5" => format!("00000000-0000-5000-8000-00000000000{n}"),
        "hexcolor" => format!("#00000{n}"),
        _ => return None,
    })
}
