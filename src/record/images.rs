//! The executable and libraries that a process has loaded, and the source lines of their code.

use citrace::model::HostLine;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

struct Image {
    path: PathBuf,
    bias: u64,
    end: u64,
    debug_info: OnceCell<Option<addr2line::Loader>>,
}

/// A function of the user's own code that has made a call.
struct Frame {
    symbol: String,
    line: HostLine,
}

pub struct Images<'d> {
    library_directories: &'d [PathBuf],
    by_start: BTreeMap<u64, Image>,
    /// By return address, innermost first.
    frames: FxHashMap<u64, Vec<Frame>>,
}

impl<'d> Images<'d> {
    pub fn new(library_directories: &'d [PathBuf]) -> Self {
        Images { library_directories, by_start: BTreeMap::new(), frames: FxHashMap::default() }
    }

    pub fn add(&mut self, path: &Path, bias: u64, start: u64, end: u64) {
        let is_new = self.by_start.get(&start).is_none_or(|known| known.path != path);
        if is_new {
            self.by_start.insert(start, Image { path: path.into(), bias, end, debug_info: OnceCell::new() });
            self.frames.clear();
        }
    }

    pub fn path_at(&self, address: u64) -> Option<&Path> {
        Some(&self.image_at(address)?.path)
    }

    /// The innermost line of the user's own code in a call stack. `kernel` is the symbol that it launches, if any.
    pub fn caller(&mut self, return_addresses: &[u64], kernel: Option<&str>) -> Option<HostLine> {
        for &address in return_addresses {
            if !self.frames.contains_key(&address) {
                // The call ends just before the address that it returns to.
                self.frames.insert(address, self.users_frames(address.wrapping_sub(1)).unwrap_or_default());
            }
            // nvcc launches through a host function that has the kernel's name and line.
            let is_caller = |frame: &&Frame| !kernel.is_some_and(|kernel| is_named(kernel, &frame.symbol));
            if let Some(frame) = self.frames[&address].iter().find(is_caller) {
                return Some(frame.line.clone());
            }
        }
        None
    }

    fn image_at(&self, address: u64) -> Option<&Image> {
        let (_, image) = self.by_start.range(..=address).next_back()?;
        (address < image.end).then_some(image)
    }

    fn users_frames(&self, address: u64) -> Option<Vec<Frame>> {
        let image = self.image_at(address)?;
        let debug_info =
            image.debug_info.get_or_init(|| addr2line::Loader::new(&image.path).ok()).as_ref()?;
        let address = address.wrapping_sub(image.bias);
        let mut frames = debug_info.find_frames(address).ok()?;
        let mut found = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let symbol = name.unwrap_or_default().into_owned();
            let Some(addr2line::Location { file: Some(file), line: Some(line), .. }) = frame.location else {
                continue;
            };
            let file = path_clean::clean(file);
            // The stub that the compiler writes for a launch carries the kernel's line, not the launch's.
            if !symbol.contains("__device_stub") && !self.is_of_library(&file) {
                found.push(Frame { symbol, line: HostLine::new(file.to_string_lossy().into_owned(), line) });
            }
        }
        Some(found)
    }

    /// nvcc reaches its headers through links of its own, so the file's true place counts too.
    fn is_of_library(&self, file: &Path) -> bool {
        let is_below =
            |file: &Path| self.library_directories.iter().any(|directory| file.starts_with(directory));
        is_below(file) || file.canonicalize().is_ok_and(|resolved| is_below(&resolved))
    }
}

/// Debug info gives a static function only its plain name.
fn is_named(kernel: &str, function: &str) -> bool {
    kernel == function || kernel.starts_with(&format!("_ZL{}{function}", function.len()))
}
