//! Finding the clang whose bitcode this cudainstr can read.

use crate::llvm;
use crate::support::command::answer;
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Clang {
    /// With links resolved.
    pub path: PathBuf,
}

impl Clang {
    /// Takes `CUDAINSTR_CLANG`, else the clang on `PATH` or beside libLLVM that has this LLVM's version.
    pub fn find() -> Result<Clang> {
        let major = llvm::MAJOR;
        let cure = format!(
            "install it (Debian and Ubuntu: apt install clang-{major}), or set CUDAINSTR_CLANG to one"
        );
        let found = match std::env::var_os("CUDAINSTR_CLANG") {
            Some(name) => which::which(&name).with_context(|| {
                format!("no clang at {}, which CUDAINSTR_CLANG names; {cure}", name.display())
            })?,
            None => {
                let beside_llvm =
                    || which::which(llvm::library_path().ok()?.with_file_name("../bin/clang")).ok();
                which::which(format!("clang-{major}"))
                    .ok()
                    .or_else(beside_llvm)
                    .or_else(|| which::which("clang").ok())
                    .with_context(|| format!("no clang {major} found; {cure}"))?
            }
        };
        Ok(Clang { path: fs_err::canonicalize(found)? })
    }

    /// clang as the C++ driver.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg("--driver-mode=g++");
        command
    }

    /// Holds clang's own headers.
    pub fn library_directory(&self) -> PathBuf {
        self.path.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib")
    }

    /// Checks that cudainstr can work with this clang, and returns its version.
    pub fn check(&self) -> Result<String> {
        let (path, wanted) = (self.path.display(), llvm::MAJOR);
        let version = answer(self.command().arg("-dumpversion"))?.trim().to_owned();
        let cure = format!("install clang {wanted} and set CUDAINSTR_CLANG to it");
        match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
            Some(major) if major > wanted => {
                bail!(
                    "{path} is clang {version}, whose bitcode is newer than cudainstr's LLVM {wanted} can read; {cure}"
                )
            }
            Some(major) if major == wanted => {}
            _ => bail!("{path} is version {version}, and cudainstr needs clang {wanted}; {cure}"),
        }
        if !answer(self.command().arg("--print-targets"))?.contains("nvptx64") {
            bail!("{path} was built without the NVPTX target, so it cannot compile for a GPU; {cure}");
        }
        Ok(version)
    }
}
