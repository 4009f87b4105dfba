//! The files of `hooks/` and `runtime/`, which travel inside the binary.

use std::io;
use std::path::Path;

/// Each file's path in the repository, and its text.
pub const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

pub fn unpack(directory: &Path) -> io::Result<()> {
    for (name, text) in FILES {
        let path = directory.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(directory))?;
        fs_err::write(path, text)?;
    }
    Ok(())
}

/// Declares constants, and a test that each equals an expression in a header of `hooks/`.
macro_rules! shared_constants {
    ($header:literal; $($name:ident: $ty:ty = $value:expr, $expression:literal;)*) => {
        $(pub const $name: $ty = $value;)*

        #[test]
        fn the_header_agrees() {
            crate::abi::sources::assert_agree($header, [$(($expression, $name as u64)),*]);
        }
    };
}
pub(crate) use shared_constants;

#[cfg(test)]
pub fn assert_agree(header: &str, values: impl IntoIterator<Item = (&'static str, u64)>) {
    let assertions: String = values
        .into_iter()
        .map(|(expression, value)| format!("static_assert({expression} == {value}ull);\n"))
        .collect();
    let directory = tempfile::tempdir().unwrap();
    unpack(directory.path()).unwrap();
    let source = directory.path().join("agree.cpp");
    std::fs::write(&source, format!("#include \"{header}\"\nusing namespace cudainstr;\n{assertions}"))
        .unwrap();
    let (clang, toolkit) =
        (crate::toolchain::Clang::find().unwrap(), crate::toolchain::Toolkit::find(None).unwrap());
    assert!(
        clang
            .command()
            .arg("-fsyntax-only")
            .arg("-isystem")
            .arg(toolkit.root.join("include"))
            .arg(&source)
            .status()
            .unwrap()
            .success()
    );
}
