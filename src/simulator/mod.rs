//! The CPU device: executes a program's instrumented PTX, hooks included, a warp at a time.
//!
//! The program runs natively against the stand-in runtime in `runtime/stand_in/`, which sends its launches here. The
//! hooks write into the same rings as on a GPU, so nothing downstream knows the difference.
//!
//! `server` takes the requests, `program` links PTX, `lower` turns it into steps, `alu` computes a lane, `execute` runs
//! a grid's warps, and `scheduler` the grids. Memory is sequentially consistent, so a missing fence does no harm here.
//!
//! `--audit` holds the pass against what runs here. So the simulator shares only PTX's syntax with the pass, and decides
//! for itself what each instruction does.

mod alu;
mod audit;
mod code;
mod execute;
mod lower;
mod machine;
mod mbarrier;
mod memory;
mod program;
mod scalars;
mod scheduler;
mod server;
mod tensor_map;

pub use audit::Audit;

use crate::abi::request::SOCKET_VARIABLE;
use crate::support::listener::Listener;
use crate::toolchain::Architecture;
use anyhow::{Context, Result, anyhow};
use std::path::PathBuf;
use std::process::Command;

pub const NAME: &str = "the CPU device";
const DEFAULT_ARCHITECTURE: Architecture = Architecture::plain(90);
const ARCHITECTURE_VARIABLE: &str = "CUDAINSTR_CPU_ARCH";

const MULTIPROCESSORS: u64 = 8;

/// What the device presents itself as.
pub fn architecture() -> Result<Architecture> {
    let Ok(name) = std::env::var(ARCHITECTURE_VARIABLE) else { return Ok(DEFAULT_ARCHITECTURE) };
    let asked: Architecture =
        name.parse().map_err(|problem| anyhow!("{ARCHITECTURE_VARIABLE}: {problem}"))?;
    Ok(Architecture::plain(asked.number))
}

/// What occupancy and estimates of caches go by: an H100's, whatever the architecture.
pub fn hardware(architecture: Architecture) -> citrace::model::Hardware {
    citrace::model::Hardware {
        architecture: architecture.number,
        multiprocessors: 132,
        threads: 2048,
        blocks: 32,
        registers: 65536,
        shared_bytes: 228 << 10,
        reserved_shared_bytes: 1024,
        l2_bytes: 50 << 20,
        bytes_per_second: None,
    }
}

/// What the system keeps at the start of each block's shared memory.
fn reserved_shared_bytes(architecture: Architecture) -> u64 {
    if architecture.number >= 80 { 1024 } else { 0 }
}

pub struct Settings {
    pub architecture: Architecture,
    /// Compiles the hook libraries, for a program so old that it does not carry them.
    pub compile_hooks: Box<dyn Fn() -> Result<Vec<String>> + Sync>,
    pub library_directories: Vec<PathBuf>,
    /// Keep every access that the program's own code executes.
    pub audit: bool,
    /// The seed by which warps are interleaved.
    pub shuffle: Option<u64>,
}

/// Serves the processes of `program`, a device each, while `run` runs it. Returns their audits too.
pub fn serve<T>(
    settings: &Settings,
    mut program: Command,
    run: impl FnOnce(Command) -> T,
) -> Result<(T, Vec<Audit>)> {
    let listener = Listener::new().context("cannot open the CPU device's socket")?;
    program.env(SOCKET_VARIABLE, &listener.name);
    let (result, audits) =
        listener.serve_during(|socket, process| server::serve(&socket, process, settings), || run(program));
    Ok((result, audits.into_iter().flatten().collect()))
}
