//! Asks the driver which GPU there is. The driver is loaded only if it exists.

use super::{Architecture, Version};
use crate::support::{cache, output};
use citrace::model::Hardware;
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use cudarc::driver::{DriverError, result};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Gpu {
    pub name: String,
    pub architecture: Architecture,
    /// The newest CUDA that the driver supports.
    pub driver: Version,
    pub hardware: Hardware,
}

#[derive(Debug, thiserror::Error)]
pub enum NoGpu {
    #[error(
        "no NVIDIA driver is installed (libcuda.so.1 is missing); install one, or in a container pass --gpus all"
    )]
    NoDriver,
    #[error(
        "the libcuda found is the toolkit's stub, not a driver; take the stubs directory out of LD_LIBRARY_PATH, and install a driver if there is none"
    )]
    Stub,
    #[error("the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")]
    NoDevice,
    #[error("the NVIDIA driver does not start ({0:?}); check nvidia-smi")]
    Broken(CUresult),
}

impl From<DriverError> for NoGpu {
    fn from(error: DriverError) -> Self {
        match error.0 {
            CUresult::CUDA_ERROR_STUB_LIBRARY => NoGpu::Stub,
            CUresult::CUDA_ERROR_NO_DEVICE => NoGpu::NoDevice,
            other => NoGpu::Broken(other),
        }
    }
}

impl Gpu {
    /// The first visible GPU.
    pub fn find() -> Result<Gpu, NoGpu> {
        // SAFETY: this loads the driver, whose initialisers are trusted. cudarc panics if it is missing.
        if !unsafe { sys::is_culib_present() } {
            return Err(NoGpu::NoDriver);
        }
        result::init()?;
        let device = result::device::get(0)?;
        let mut driver = 0;
        // SAFETY: the driver is initialised, and `driver` outlives the call.
        unsafe { sys::cuDriverGetVersion(&mut driver).result()? };
        let hardware = hardware_of(device)?;
        Ok(Gpu {
            name: result::device::get_name(device)?,
            architecture: Architecture::plain(hardware.architecture),
            driver: Version(driver as u32),
            hardware,
        })
    }

    /// The same without starting the driver, which takes a fifth of a second, if nothing has changed since it last did.
    pub fn recall() -> Result<Gpu, NoGpu> {
        let Ok(cache) = cache::directory() else { return Gpu::find() };
        let memo = cache.join("gpu.json");
        let now = circumstances();
        if let Ok(bytes) = std::fs::read(&memo)
            && let Ok((then, gpu)) = serde_json::from_slice::<(String, Gpu)>(&bytes)
            && then == now
        {
            return Ok(gpu);
        }
        let gpu = Gpu::find()?;
        // Without the memo, the next start is only slower.
        _ = output::replace_file(&memo, |out| output::json(&(now, &gpu), out));
        Ok(gpu)
    }

    /// A driver runs the code of any toolkit with the same major version or an older one.
    pub fn check_driver(&self, toolkit: Version) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.driver.major() >= toolkit.major(),
            "the NVIDIA driver supports CUDA {}, which is older than the toolkit's {toolkit}; update the driver, or set CUDA_PATH to a CUDA {} toolkit",
            self.driver,
            self.driver.major()
        );
        Ok(())
    }
}

fn hardware_of(device: sys::CUdevice) -> Result<Hardware, DriverError> {
    // SAFETY: the driver is initialised, and `device` is its own.
    let attribute = |which| unsafe { result::device::get_attribute(device, which) }.map(|value| value as u32);
    let kilohertz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE).unwrap_or(0);
    let bus_bytes = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH).unwrap_or(0) / 8;
    // Memory moves data on both edges of its clock.
    let peak = 2 * 1000 * u64::from(kilohertz) * u64::from(bus_bytes);
    Ok(Hardware {
        architecture: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        threads: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        blocks: attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
        registers: attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
        shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
        reserved_shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK)?,
        l2_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
        bytes_per_second: (peak > 0).then_some(peak),
    })
}

/// The file that the loader takes for the driver. This does not start the driver.
pub fn driver_path() -> anyhow::Result<PathBuf> {
    // SAFETY: the driver's initialisers are trusted. It is never unloaded, so its name stays valid.
    let name = unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        let mut found: libc::Dl_info = std::mem::zeroed();
        if driver.is_null() || libc::dladdr(libc::dlsym(driver, c"cuInit".as_ptr()), &mut found) == 0 {
            return Err(NoGpu::NoDriver.into());
        }
        CStr::from_ptr(found.dli_fname)
    };
    Ok(fs_err::canonicalize(OsStr::from_bytes(name.to_bytes()))?)
}

/// All that decides which GPU comes first. A scheduler hands out GPUs by control group or by device file.
fn circumstances() -> String {
    let files = ["/proc/sys/kernel/random/boot_id", "/proc/driver/nvidia/version", "/proc/self/cgroup"]
        .map(|path| std::fs::read_to_string(path).ok());
    let variables = ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH"].map(std::env::var_os);
    let names = std::fs::read_dir("/dev").into_iter().flatten().flatten().map(|device| device.file_name());
    let devices = std::collections::BTreeSet::from_iter(
        names.filter(|name| name.as_encoded_bytes().starts_with(b"nvidia")),
    );
    format!("{files:?} {variables:?} {devices:?}")
}
