//! Asks the driver which GPU there is. The driver is loaded only if it exists.

use crate::toolchain::{Architecture, Version};
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use cudarc::driver::{DriverError, result};

pub struct Gpu {
    pub name: String,
    pub architecture: Architecture,
    /// The newest CUDA that the driver supports.
    pub driver: Version,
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
        // SAFETY: the driver is initialised, `device` is its own, and `driver` outlives the call.
        let (major, minor) = unsafe {
            sys::cuDriverGetVersion(&mut driver).result()?;
            let attribute = |which| result::device::get_attribute(device, which);
            (
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            )
        };
        let architecture = Architecture::plain((major * 10 + minor) as u32);
        Ok(Gpu { name: result::device::get_name(device)?, architecture, driver: Version(driver as u32) })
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
