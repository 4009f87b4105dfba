//! The values of flags, read as nvcc reads them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// Splits at commas, except those in double quotes or after a backslash. The quotes stay.
fn items(list: &OsStr) -> Vec<Vec<u8>> {
    let mut items = Vec::new();
    let mut item = Vec::new();
    let mut is_quoted = false;
    let mut bytes = list.as_bytes().iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match (byte, bytes.peek()) {
            (b'\\', Some(b',' | b'"')) if !is_quoted => item.extend(bytes.next()),
            (b'\\', _) if is_quoted => {
                item.push(byte);
                item.extend(bytes.next());
            }
            (b',', _) if !is_quoted => items.push(std::mem::take(&mut item)),
            _ => {
                is_quoted ^= byte == b'"';
                item.push(byte);
            }
        }
    }
    items.push(item);
    items.retain(|item| !item.is_empty());
    items
}

fn unquoted(item: &[u8]) -> OsString {
    OsString::from_vec(item.iter().copied().filter(|&byte| byte != b'"').collect())
}

/// Names that hold no comma or space, such as those of libraries. Build systems wrap them in quotes.
pub fn names(list: &OsStr) -> Vec<OsString> {
    let words = list.as_bytes().split(|byte| b", ".contains(byte));
    words.map(unquoted).filter(|name| !name.is_empty()).collect()
}

/// A path that exists as it is written is no list, whatever commas it has.
pub fn paths(list: &OsStr) -> Vec<PathBuf> {
    if Path::new(list).exists() {
        return vec![list.into()];
    }
    items(list).iter().map(|item| unquoted(item).into()).collect()
}

/// Flags for another tool. nvcc pastes them into a shell command, which splits them again at spaces.
pub fn options(list: &OsStr) -> Result<Vec<OsString>, String> {
    let mut options = Vec::new();
    for item in items(list) {
        let words = shlex::bytes::split(&item)
            .ok_or_else(|| format!("`{}` has a quotation mark that is not closed", list.display()))?;
        options.extend(words.into_iter().map(OsString::from_vec));
    }
    Ok(options)
}

/// The list that `options` reads as this one word.
pub fn as_one_option(word: &OsStr) -> OsString {
    let mut list = Vec::new();
    if word.as_bytes().contains(&b' ') {
        list.extend([b"\"", word.as_bytes(), b"\""].concat());
    } else {
        for &byte in word.as_bytes() {
            if byte == b',' {
                list.push(b'\\');
            }
            list.push(byte);
        }
    }
    OsString::from_vec(list)
}

/// `A=1,B=2` is two definitions. `F(a,b)=a` and `SIZES=1,2`, which nvcc cannot take, are one each, as for clang.
pub fn definitions(list: &OsStr) -> Vec<OsString> {
    let items = items(list);
    if items.len() > 1 && !items.iter().all(|item| is_definition(item)) {
        return vec![list.into()];
    }
    items.into_iter().map(OsString::from_vec).collect()
}

fn is_definition(item: &[u8]) -> bool {
    let name = macro_name(item);
    let is_identifier = name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let count = |bracket: u8| item.iter().filter(|&&byte| byte == bracket).count();
    is_identifier && (item.contains(&b'"') || count(b'(') == count(b')'))
}

pub fn macro_name(definition: &[u8]) -> &[u8] {
    definition.split(|byte| b"=(".contains(byte)).next().unwrap_or_default()
}

pub fn boolean(value: &OsStr) -> Result<bool, String> {
    value.to_string_lossy().parse().map_err(|_| format!("`{}` must be true or false", value.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first five are as `nvcc --dryrun` shows them.
    #[test]
    fn definitions_split_where_nvcc_splits_them() {
        let split = |list: &str| definitions(list.as_ref());
        assert_eq!(split("A=1,B=2,C"), ["A=1", "B=2", "C"]);
        assert_eq!(split(r"C=1\,2"), ["C=1,2"]);
        assert_eq!(split(r#"D="a,b",E=a b"#), [r#"D="a,b""#, "E=a b"]);
        assert_eq!(split(r#"A="a\"b,c""#), [r#"A="a\"b,c""#]);
        assert_eq!(split(r#"H=\"x\""#), [r#"H="x""#]);
        for single in ["F(a,b)=a", "SIZES=1,2", "T=pair<int,int>", "X=f(a,b,c)"] {
            assert_eq!(split(single), [single]);
        }
    }

    #[test]
    fn options_and_paths_split_where_nvcc_splits_them() {
        assert_eq!(options(r#""-DA=1,2" -DB,-Wl\,-x"#.as_ref()).unwrap(), ["-DA=1,2", "-DB", "-Wl,-x"]);
        assert_eq!(paths(r#",e f,"a,b","#.as_ref()), ["e f", "a,b"].map(PathBuf::from));
    }
}
