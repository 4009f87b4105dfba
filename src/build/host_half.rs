//! The host's half of a CUDA source. Parsing is most of its time, so that runs while the device's half is built,
//! and the device code goes into the bitcode afterwards.

use super::device_half::DeviceHalf;
use super::jobs::Job;
use crate::image::embedded;
use crate::instrument;
use crate::llvm::{Context, Module};
use crate::support::command::capture;
use crate::support::progress::Progress;
use anyhow::Result;
use citrace::parallel;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Where clang puts the fat binary, without and with `-rdc`.
const FATBIN_SECTIONS: [&str; 2] = [".nv_fatbin", "__nv_relfatbin"];

/// In the scratch directory: the headers that were read.
pub const HEADER_LIST: &str = "host.d";

/// Makes the object file that `job` names.
pub fn compile(
    job: Job,
    scratch: &Path,
    progress: &Progress,
    device_half: impl FnOnce() -> Result<DeviceHalf>,
) -> Result<()> {
    let [bitcode, stand_in, entry_file] = ["host.bc", "empty.fatbin", "entry"].map(|name| scratch.join(name));
    fs_err::write(&stand_in, "")?;
    let job = job.set("-fcuda-include-gpubinary", stand_in);
    let front_end =
        job.clone().listing_headers(&scratch.join(HEADER_LIST)).replace("-emit-obj", "-emit-llvm-bc");
    let front_end = front_end.set("-o", &bitcode).with(["-disable-llvm-passes"]);
    let (parsed, device) = std::thread::scope(|scope| {
        let parsing = scope.spawn(|| capture(&mut front_end.command()));
        let device = device_half();
        (parallel::join(parsing), device)
    });
    // Most errors are in both halves, and the device's were shown.
    let DeviceHalf { fatbin, entry } = device?;
    progress.conclude(&front_end.command(), parsed?, |_| None)?;

    let context = Context::create()?;
    let module = Module::read(&context, &bitcode)?;
    if !instrument::managed::variables(&module).is_empty() {
        instrument::managed::redirect_on_host(&module)?;
    }
    for section in FATBIN_SECTIONS {
        module.fill_section(section, &fatbin);
    }
    fs_err::write(&entry_file, entry.to_bytes()?)?;
    module.add_assembly(&embedding(&entry_file));
    fs_err::write(&bitcode, module.bitcode())?;
    progress.run(&mut job.reading_ir(&bitcode).command())
}

/// Puts a file's bytes into cudainstr's section, which is not loaded with the program.
fn embedding(file: &Path) -> String {
    let path: String = file.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!(".pushsection {},\"\",@progbits\n.incbin \"{path}\"\n.popsection\n", embedded::SECTION)
}
