//! What is known of the processes that a launcher starts.

use citrace::model::{RunInfo, shown_path};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Notes how the process was started. It waits for the collector's answer meanwhile, so it is still there.
pub fn describe(process: i32, info: &mut RunInfo) {
    let Ok(line) = std::fs::read(format!("/proc/{process}/cmdline")) else { return };
    let Some(line) = line.strip_suffix(b"\0") else { return };
    let words =
        line.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).to_string_lossy().into_owned());
    info.command = words.collect();
    // The first word may be relative to a folder that the launcher chose.
    if let Ok(program) = std::fs::read_link(format!("/proc/{process}/exe")) {
        info.target = vec![shown_path(&program.to_string_lossy(), &info.directory).to_owned()];
        info.arguments = info.command[1..].to_vec();
    }
}

/// Every recording stays open until the closing summary, and a test suite may have thousands of processes.
/// Call this once the program has started, so that it keeps the limit that the user gave it.
pub fn allow_many_open_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls only use the struct that they are lent.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
