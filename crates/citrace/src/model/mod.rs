//! The vocabulary that every other module shares. No I/O.

mod counts;
mod event;
mod finding;
mod ordering;
mod request;
mod resources;
mod stop;
mod unit;
mod wait;

use std::path::Path;

pub use counts::*;
pub use event::*;
pub use finding::*;
pub use ordering::*;
pub use request::*;
pub use resources::*;
pub use stop::*;
pub use unit::*;
pub use wait::*;

/// A path as reports show it: relative if it is below `directory`.
pub fn shown_path<'p>(path: &'p str, directory: &str) -> &'p str {
    // Everything is below the root, and is clearer with its leading slash.
    if directory.len() <= 1 {
        return path;
    }
    Path::new(path).strip_prefix(directory).ok().and_then(Path::to_str).unwrap_or(path)
}

/// A C++ symbol as its author would write it, with its parameter types. Other symbols are unchanged.
pub fn demangle(symbol: &str) -> String {
    demangle_with(symbol, &cpp_demangle::DemangleOptions::new())
}

/// A C++ symbol's name alone, without return and parameter types.
pub fn short_name(symbol: &str) -> String {
    demangle_with(symbol, &cpp_demangle::DemangleOptions::new().no_params().no_return_type())
}

fn demangle_with(symbol: &str, options: &cpp_demangle::DemangleOptions) -> String {
    // clang makes a file-local name unique under -rdc by adding one of these and a hash.
    let mut mangled = without_nvccs_prefix(symbol).unwrap_or(symbol);
    for suffix in ["__intern__", "__static__"] {
        mangled = mangled.split_once(suffix).map_or(mangled, |(name, _)| name);
    }
    // Without this, a C function named `f` would be read as the type `float`.
    if !mangled.starts_with("_Z") {
        return symbol.to_owned();
    }
    let parsed = cpp_demangle::Symbol::new(mangled).ok();
    parsed.and_then(|name| name.demangle_with_options(options).ok()).unwrap_or_else(|| symbol.to_owned())
}

/// nvcc makes a file-local name unique under -rdc by a prefix, which has the length of the unit's id and then that id.
fn without_nvccs_prefix(symbol: &str) -> Option<&str> {
    let (length, rest) = symbol.strip_prefix("__nv_static_")?.split_once('_')?;
    rest.get(length.parse().ok()?..)?.strip_prefix('_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_of_finding_are_named_as_in_json() {
        assert_eq!(Verdict::kinds().count(), 15);
        for kind in Verdict::kinds() {
            assert_eq!(serde_json::json!(kind), kind.name());
        }
    }

    #[test]
    fn names_read_as_in_the_source() {
        assert_eq!(short_name("_Z4axpyfPf"), "axpy");
        assert_eq!(short_name("_Z4fillIiEvPT_"), "fill<int>");
        assert_eq!(short_name("_ZL4axpyPf__intern__ab12"), "axpy");
        assert_eq!(short_name("__nv_static_36__da58bd29_14_nv12_resize_cu_d5a6aa57__Z4axpyPf"), "axpy");
        assert_eq!(short_name("f"), "f");
        assert_eq!(demangle("_Z4axpyfPf"), "axpy(float, float*)");
    }
}
