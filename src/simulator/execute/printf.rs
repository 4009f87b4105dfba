//! Device `printf`. As with a GPU, the host's C library formats each conversion.

use super::Fault;
use std::ffi::CString;

const MAX_CONVERSION_BYTES: usize = 2 << 20;
/// What may stand between a `%` and its letter.
const MODIFIERS: &[u8] = b"-+ #0123456789.*hlzjt";
/// Those that ask for a 64-bit integer.
const LONG_MODIFIERS: &[u8] = b"lzjt";

pub trait Arguments {
    fn take(&mut self, bytes: usize) -> Result<u64, Fault>;
    fn string(&self, address: u64) -> Result<Vec<u8>, Fault>;
}

/// The text, and the number of arguments that it took.
pub fn format(mut rest: &[u8], arguments: &mut impl Arguments) -> Result<(Vec<u8>, u64), Fault> {
    let mut text = Vec::new();
    let mut count = 0;
    while let Some(start) = rest.iter().position(|&byte| byte == b'%') {
        text.extend(&rest[..start]);
        rest = &rest[start..];
        let Some(end) = rest.iter().skip(1).position(|byte| !MODIFIERS.contains(byte)) else {
            break;
        };
        let whole = &rest[..end + 2];
        let letter = rest[end + 1];
        rest = &rest[end + 2..];
        let is_long = whole.iter().any(|byte| LONG_MODIFIERS.contains(byte));
        let mut specification = Vec::new();
        for &byte in whole[..=end].iter().filter(|byte| !LONG_MODIFIERS.contains(byte)) {
            match byte {
                b'*' => specification.extend((arguments.take(4)? as i32).to_string().bytes()),
                _ => specification.push(byte),
            }
        }
        macro_rules! convert {
            ($length:literal, $value:expr) => {{
                let specification = CString::new([&specification[..], $length, &[letter]].concat()).unwrap_or_default();
                let value = $value;
                // SAFETY: the specification has one conversion, which fits the value, and the sizes are the buffers'.
                let print = |buffer: &mut [u8]| unsafe { libc::snprintf(buffer.as_mut_ptr().cast(), buffer.len(), specification.as_ptr(), value) };
                let mut buffer = vec![0; (print(&mut []).max(0) as usize).min(MAX_CONVERSION_BYTES) + 1];
                print(&mut buffer);
                text.extend(&buffer[..buffer.len() - 1]);
                count += 1;
            }};
        }
        match letter {
            b'%' => text.push(b'%'),
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' if is_long => convert!(b"ll", arguments.take(8)?),
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' | b'c' => convert!(b"", arguments.take(4)? as u32),
            b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A' => {
                convert!(b"", f64::from_bits(arguments.take(8)?))
            }
            b'p' => convert!(b"", arguments.take(8)? as *const u8),
            b's' => {
                let string = match arguments.take(8)? {
                    0 => c"(null)".into(),
                    address => CString::new(arguments.string(address)?).unwrap_or_default(),
                };
                convert!(b"", string.as_ptr());
            }
            _ => text.extend(whole),
        }
    }
    text.extend(rest);
    Ok((text, count))
}
