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

pub struct Images<'d> {
    library_directories: &'d [PathBuf],
    by_start: BTreeMap<u64, Image>,
    lines: FxHashMap<u64, Option<HostLine>>,
}

impl<'d> Images<'d> {
    pub fn new(library_directories: &'d [PathBuf]) -> Self {
        Images { library_directories, by_start: BTreeMap::new(), lines: FxHashMap::default() }
    }

    /// Returns whether the image is new.
    pub fn add(&mut self, path: &Path, bias: u64, start: u64, end: u64) -> bool {
        let is_new = self.by_start.get(&start).is_none_or(|known| known.path != path);
        if is_new {
            self.by_start.insert(start, Image { path: path.into(), bias, end, debug_info: OnceCell::new() });
            self.lines.clear();
        }
        is_new
    }

    pub fn path_at(&self, address: u64) -> Option<&Path> {
        Some(&self.image_at(address)?.path)
    }

    /// The innermost line of the user's own code in a call stack.
    pub fn caller(&mut self, return_addresses: &[u64]) -> Option<HostLine> {
        for &address in return_addresses {
            if !self.lines.contains_key(&address) {
                // The call ends just before the address that it returns to.
                self.lines.insert(address, self.users_line(address.wrapping_sub(1)));
            }
            if let Some(line) = &self.lines[&address] {
                return Some(line.clone());
            }
        }
        None
    }

    fn image_at(&self, address: u64) -> Option<&Image> {
        let (_, image) = self.by_start.range(..=address).next_back()?;
        (address < image.end).then_some(image)
    }

    fn users_line(&self, address: u64) -> Option<HostLine> {
        let image = self.image_at(address)?;
        let debug_info =
            image.debug_info.get_or_init(|| addr2line::Loader::new(&image.path).ok()).as_ref()?;
        let mut frames = debug_info.find_frames(address.wrapping_sub(image.bias)).ok()?;
        while let Some(frame) = frames.next().ok()? {
            // The stub that the compiler writes for a launch carries the kernel's line, not the launch's.
            let is_stub = frame
                .function
                .is_some_and(|function| function.raw_name().is_ok_and(|name| name.contains("__device_stub")));
            let Some(addr2line::Location { file: Some(file), line: Some(line), .. }) = frame.location else {
                continue;
            };
            let file = path_clean::clean(file);
            if !is_stub && !self.library_directories.iter().any(|directory| file.starts_with(directory)) {
                return Some(HostLine::new(file.to_string_lossy().into_owned(), line));
            }
        }
        None
    }
}
