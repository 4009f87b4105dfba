//! Finds libLLVM and loads it, when it is first needed.

use super::functions::FUNCTIONS;
use anyhow::{Result, anyhow};
use libloading::os::unix::Library;
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::Ordering;

/// The version of LLVM whose C interface cudainstr is written for.
pub const MAJOR: u32 = 22;
const FILE_NAME: &str = "libLLVM.so.22.1";
const VARIABLE: &str = "CUDAINSTR_LIBLLVM";

/// Loads the library if that has not been done, and returns where it is.
pub fn load() -> Result<&'static Path> {
    static LOADED: LazyLock<Result<PathBuf, String>> = LazyLock::new(open_and_bind);
    LOADED.as_deref().map_err(|problem| {
        anyhow!(
            "building from source needs libLLVM {MAJOR}, and {problem}; install it (Debian and Ubuntu: \
             apt install clang-{MAJOR}), or set {VARIABLE} to its {FILE_NAME}"
        )
    })
}

/// In the order of preference. An LLVM from conda or from source is not on the loader's path.
fn candidates() -> Vec<PathBuf> {
    if let Some(named) = std::env::var_os(VARIABLE) {
        return vec![named.into()];
    }
    let mut places = Vec::new();
    if let Some(prefix) = option_env!("LLVM_SYS_221_PREFIX") {
        places.push(Path::new(prefix).join("lib").join(FILE_NAME));
    }
    places.push(FILE_NAME.into());
    let clangs = std::env::var_os("CUDAINSTR_CLANG")
        .into_iter()
        .chain([format!("clang-{MAJOR}").into(), "clang".into()]);
    for clang in clangs.filter_map(|name| which::which(name).ok()?.canonicalize().ok()) {
        places.push(clang.with_file_name("../lib").join(FILE_NAME));
    }
    places
}

fn open() -> Result<Library, String> {
    let mut problem = String::new();
    for candidate in candidates() {
        // SAFETY: the library's initialisers are trusted as the compiler is.
        match unsafe { Library::new(&candidate) } {
            Ok(library) => return Ok(library),
            // Why a file that is there does not load matters more than where none was found.
            Err(error) if problem.is_empty() || candidate.exists() => {
                problem = format!("it cannot be loaded ({:#})", anyhow::Error::from(error));
            }
            Err(_) => {}
        }
    }
    Err(problem)
}

fn open_and_bind() -> Result<PathBuf, String> {
    let library = open()?;
    let mut any_function = std::ptr::null_mut();
    for &(name, slot) in FUNCTIONS {
        // SAFETY: the symbol is only taken as an address, and the library is never closed.
        let Ok(function) = (unsafe { library.get::<*mut c_void>(name) }) else {
            let cause = if name.contains("NVPTX") {
                "was built without the NVPTX target"
            } else {
                "is another version"
            };
            return Err(format!("the one that was found {cause}: it lacks {name}"));
        };
        any_function = function.into_raw();
        slot.store(any_function, Ordering::Release);
    }
    library.into_raw();
    let (major, ..) = inkwell::support::get_llvm_version();
    if major != MAJOR {
        return Err(format!("the one that was found is version {major}"));
    }
    Ok(file_holding(any_function))
}

fn file_holding(function: *const c_void) -> PathBuf {
    // SAFETY: dladdr only fills `info`, and a name that it returns lives as long as the library.
    unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        if libc::dladdr(function, &mut info) == 0 {
            return FILE_NAME.into();
        }
        OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into()
    }
}
