//! Text that cudainstr reads is UTF-8. This names the cause when a file was saved otherwise.

/// Windows PowerShell's `>` and Notepad's "Unicode" write this.
#[derive(Debug, thiserror::Error)]
#[error("{0} is saved as UTF-16; save it as UTF-8, as `iconv -f UTF-16 -t UTF-8` does")]
pub struct IsUtf16(String);

/// `start` is the first bytes of the file.
pub fn refuse_utf16(start: &[u8], name: &str) -> Result<(), IsUtf16> {
    let has_mark = matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    let has_wide_letters = matches!(start, [1..=127, 0, 1..=127, 0, ..] | [0, 1..=127, 0, 1..=127, ..]);
    if has_mark || has_wide_letters { Err(IsUtf16(name.into())) } else { Ok(()) }
}
