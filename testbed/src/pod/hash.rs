//! The revision that the runtime names for a file. This judges the worker's own hash, so it shares no code with that.

use serde_json::Value;

/// MurmurHash3 over the UTF-16 code units of the content, written as JavaScript would with its keys sorted.
pub(super) fn of_file(content: &Value) -> String {
    let mut text = String::new();
    write(content, &mut text);
    murmur(&text.encode_utf16().map(u32::from).collect::<Vec<u32>>()).to_string()
}

fn write(value: &Value, text: &mut String) {
    match value {
        Value::Object(fields) => {
            let mut fields: Vec<(&String, &Value)> = fields.iter().collect();
            fields.sort_by(|a, b| a.0.encode_utf16().cmp(b.0.encode_utf16()));
            text.push('{');
            for (index, (key, field)) in fields.into_iter().enumerate() {
                text.push_str(if index == 0 { "" } else { "," });
                text.push_str(&format!("{}:", Value::from(key.as_str())));
                write(field, text);
            }
            text.push('}');
        }
        Value::Array(items) => {
            text.push('[');
            for (index, item) in items.iter().enumerate() {
                text.push_str(if index == 0 { "" } else { "," });
                write(item, text);
            }
            text.push(']');
        }
        Value::Number(number) => text.push_str(&javascript_number(number.as_f64().unwrap())),
        other => text.push_str(&other.to_string()),
    }
}

/// Rust and JavaScript choose the same digits, and differ only in when they write an exponent.
fn javascript_number(number: f64) -> String {
    match number.abs() {
        0.0 => "0".into(),
        1e21.. => format!("{number:e}").replace('e', "e+"),
        ..1e-6 => format!("{number:e}"),
        _ => number.to_string(),
    }
}

fn murmur(units: &[u32]) -> u32 {
    let mut hash: u32 = 0;
    for group in units.chunks(4) {
        let [a, b, c, d] = [0, 1, 2, 3].map(|index| group.get(index).copied().unwrap_or(0));
        let word = a ^ (b << 8) ^ (c << 16) ^ (d << 24) ^ (d >> 8);
        hash ^= word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        if group.len() == 4 {
            hash = hash.rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64);
        }
    }
    hash ^= units.len() as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}
