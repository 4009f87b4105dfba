//! Gets an image ready to have its register spills patched.
//!
//! Compute Sanitizer's library passes over the instructions that ptxas has marked as spills. So the program loads the same
//! machine code without those marks.

use super::originals::cubin_in;
use super::{Loader, choice};
use crate::image::attributes;
use anyhow::Result;
use std::path::PathBuf;

const UNMARKED: &str = "unmarked.cubin";

impl Loader {
    /// The cubin that takes the place of `image`, if one of the kernels that are wanted has spills.
    pub fn with_unmarked_spills(
        &self,
        image: &[u8],
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Option<PathBuf>> {
        let mut cubin = match cubin_in(image, self.device)? {
            Some(cubin) => cubin,
            None => {
                let ptx = choice::ptx_for(image, self.device)?;
                let module = crate::ptx::parse_module(&ptx.text)?;
                if !module.functions.iter().any(|function| function.is_kernel && is_wanted(&function.name)) {
                    return Ok(None);
                }
                self.assemble_unchanged(&ptx)?
            }
        };
        if !attributes::remove_marks_of_spills(&mut cubin, is_wanted) {
            return Ok(None);
        }
        let directory = self.workshop.cache.step((UNMARKED, &cubin), |out| {
            fs_err::write(out.join(UNMARKED), &cubin)?;
            Ok(Vec::new())
        })?;
        Ok(Some(directory.join(UNMARKED)))
    }
}
