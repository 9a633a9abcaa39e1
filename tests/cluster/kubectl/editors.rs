//! One text, as different editors save it.

pub fn saved(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let crlf = text.replace('\n', "\r\n");
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    vec![
        ("LF", text.into()),
        ("CRLF", crlf.clone().into()),
        ("no final newline", text.trim_end().into()),
        ("CRLF and no final newline", crlf.trim_end().into()),
        ("a BOM", format!("\u{feff}{text}").into()),
        ("a BOM and CRLF", format!("\u{feff}{crlf}").into()),
        ("UTF-16LE and CRLF", utf16(&crlf, u16::to_le_bytes)),
        ("UTF-16BE", utf16(text, u16::to_be_bytes)),
    ]
}
