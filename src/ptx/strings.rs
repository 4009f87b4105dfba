//! The text between the quotes of a PTX string, as in `.file`. Its escapes are C's.

/// Only printable ASCII stands for itself, and the rest is written in octal.
pub fn escape(text: &str) -> String {
    let spelling = |byte: u8| match byte {
        b' '..=b'~' if !b"\\\"".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    text.bytes().map(spelling).collect()
}

/// A backslash that starts no escape stands for itself.
pub fn unescape(text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut rest = text;
    while let Some(&first) = rest.first() {
        let (byte, length) = match *rest {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), 4)
            }
            [b'\\', mark @ (b'\\' | b'"'), ..] => (mark, 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn what_nvcc_writes_is_read() {
        assert_eq!(unescape(br"C:\\303\\caf\303\251\t\q.cu\"), "C:\\303\\café\t\\q.cu\\".as_bytes());
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_text_comes_back(text in r#"[0-7tn\\"/ é€\t]{0,12}"#) {
            prop_assert_eq!(unescape(escape(&text).as_bytes()), text.as_bytes());
        }
    }
}
