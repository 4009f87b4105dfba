//! Answers the stand-in runtime of one process. `runtime/stand_in/device.h` describes the requests.

use super::audit::Audit;
use super::code::Line;
use super::execute::{Fault, Grid, Launch, Progress, Stop};
use super::machine::Machine;
use super::memory::{ARENA_START, PART_BYTES, Part};
use super::program::{Kernel, Symbol};
use super::{MULTIPROCESSORS, NAME, Settings};
use crate::support::listener::{Message, is_readable};
use anyhow::{Context, Result, anyhow, bail};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

crate::abi::sources::shared_constants! {
    "runtime/stand_in/device.h";
    HELLO: u32 = 1, "cpu::kHello";
    LOAD_MODULE: u32 = 2, "cpu::kLoadModule";
    FIND_VARIABLE: u32 = 3, "cpu::kFindVariable";
    FIND_KERNEL: u32 = 4, "cpu::kFindKernel";
    ALLOCATE: u32 = 5, "cpu::kAllocate";
    RELEASE: u32 = 6, "cpu::kRelease";
    REGISTER: u32 = 7, "cpu::kRegister";
    UNREGISTER: u32 = 8, "cpu::kUnregister";
    LAUNCH: u32 = 9, "cpu::kLaunch";
    ADVANCE: u32 = 10, "cpu::kAdvance";
    SET_HEAP: u32 = 11, "cpu::kSetHeap";
    RESET: u32 = 12, "cpu::kReset";
    FATAL: u32 = 0xffff, "cpu::kFatal";
}

/// Rounds between answers, so that a program can go on beside a kernel that never ends.
const ROUNDS_PER_REQUEST: u32 = 256;
/// Warps that all spin for this long while nothing changes are deadlocked. The host gets longer to answer.
const DEADLOCK_AFTER: Duration = Duration::from_secs(3);
const DEADLOCK_ON_HOST_AFTER: Duration = Duration::from_secs(60);

struct Server<'s> {
    settings: &'s Settings,
    socket: &'s UnixStream,
    machine: Machine,
    kernels: Vec<Rc<Kernel>>,
    grids: Vec<Grid>,
    /// Child grids that have yet to start. The next is last.
    children: Vec<Launch>,
    /// The CUDA error of a kernel that faulted, which stays until a reset.
    error: u32,
    /// Since when, and at which count of changes, every warp has been spinning.
    stuck: Option<(Instant, u64)>,
}

pub fn serve(mut socket: &UnixStream, process: i32, settings: &Settings) -> Option<Audit> {
    let fatal = |error: anyhow::Error| Message {
        kind: FATAL,
        text: format!("{error:#}").into(),
        ..Message::default()
    };
    let machine = match Machine::new(process, settings).context("cannot make the CPU device's memory") {
        Ok(machine) => machine,
        Err(error) => return fatal(error).send(socket, None).ok().and(None),
    };
    let mut server = Server {
        settings,
        socket,
        machine,
        kernels: Vec::new(),
        grids: Vec::new(),
        children: Vec::new(),
        error: 0,
        stuck: None,
    };
    loop {
        // Kernels that wait for the host go on running while it does something else.
        let mut meanwhile = Ok(false);
        while meanwhile.is_ok() && !server.grids.is_empty() && !is_readable(socket, Duration::from_millis(1))
        {
            meanwhile = server.advance();
        }
        let Ok(request) = Message::read(&mut socket) else { break };
        let reply = meanwhile.and_then(|_| server.answer(&request)).unwrap_or_else(fatal);
        if reply.send(socket, (request.kind == HELLO).then_some(&server.machine.memory.file)).is_err() {
            break;
        }
    }
    server.machine.audit
}

fn at(line: Option<&Line>) -> String {
    let directory = std::env::current_dir().unwrap_or_default();
    let shown = |line: &Line| {
        format!(
            "{}:{}",
            Path::new(&*line.file).strip_prefix(&directory).unwrap_or(Path::new(&*line.file)).display(),
            line.number
        )
    };
    line.map_or("an unknown line".into(), shown)
}

impl Server<'_> {
    fn answer(&mut self, request: &Message) -> Result<Message> {
        let machine = &mut self.machine;
        let values = match (request.kind, &request.values[..]) {
            (HELLO, []) => {
                let architecture = self.settings.architecture.number.into();
                vec![
                    ARENA_START,
                    PART_BYTES,
                    MULTIPROCESSORS,
                    architecture,
                    machine.program.reserved_shared_bytes,
                ]
            }
            (LOAD_MODULE, units) => {
                vec![self.load_module(Path::new(OsStr::from_bytes(&request.text)), units)?]
            }
            (FIND_VARIABLE, &[module]) => match machine.program.exported(module as usize, &request.text()) {
                Some(Symbol::Variable { address, window, bytes }) => vec![address + window, bytes],
                _ => Vec::new(),
            },
            (FIND_KERNEL, &[module]) => {
                self.find_kernel(module as usize, &request.text()).unwrap_or_default()
            }
            (ALLOCATE, &[bytes, host_visible]) => Vec::from_iter(
                machine
                    .memory
                    .allocate(bytes, if host_visible != 0 { Part::HostVisible } else { Part::Device }),
            ),
            (RELEASE, &[address]) => no_values(machine.memory.release(address)),
            (REGISTER, &[address, bytes]) => {
                no_values(machine.memory.register(address..address.saturating_add(bytes))?)
            }
            (UNREGISTER, &[address]) => no_values(machine.memory.unregister(address)),
            (SET_HEAP, &[bytes]) => no_values(machine.heap_left = bytes),
            (RESET, []) => {
                // Modules are loaded afresh when they are next used, which also resets their variables.
                (self.error, self.grids, machine.hook_roots) = Default::default();
                Vec::new()
            }
            (LAUNCH, &[kernel, gx, gy, gz, bx, by, bz, dynamic_shared_bytes, workspace, stream, id])
                if self.error == 0 =>
            {
                let kernel = self
                    .kernels
                    .get(kernel as usize)
                    .context("the program launched an unknown kernel")?
                    .clone();

                let (grid, block, arguments) = ([gx, gy, gz], [bx, by, bz], request.text.clone());
                self.grids.push(Grid::new(Launch {
                    id,
                    kernel,
                    grid,
                    block,
                    dynamic_shared_bytes,
                    arguments,
                    workspace,
                    stream,
                    thread_indices: Vec::new(),
                }));
                return self.advance_and_report();
            }
            (LAUNCH | ADVANCE, _) => return self.advance_and_report(),
            _ => bail!("the stand-in runtime sent a malformed request"),
        };
        Ok(Message { values, ..Message::default() })
    }

    fn load_module(&mut self, path: &Path, units: &[u64]) -> Result<u64> {
        let entries = crate::image::embedded::read(path, |id| units.contains(&id))?;
        // nvlink would have joined these with the module. Units built for `check` carry one more than others.
        let hooks = match entries.iter().map(|entry| &entry.hook_ptx).max_by_key(|texts| texts.len()) {
            Some(_) if entries.iter().any(|entry| entry.hook_ptx.is_empty()) => {
                (self.settings.compile_hooks)()?
            }
            carried => carried.cloned().unwrap_or_default(),
        };
        let texts =
            Vec::from_iter(hooks.iter().chain(entries.iter().map(|entry| &entry.ptx)).map(String::as_str));
        let Machine { program, memory, hook_roots, .. } = &mut self.machine;
        let module = program
            .load(&texts, hooks.len(), memory, &self.settings.library_directories)
            .with_context(|| format!("{NAME} cannot load {}; use a GPU", path.display()))?;
        hook_roots.extend(program.exported(module, "__cudainstr_module").and_then(Symbol::address));
        Ok(module as u64)
    }

    fn find_kernel(&mut self, module: usize, name: &str) -> Option<Vec<u64>> {
        let Symbol::Function(function) = self.machine.program.exported(module, name)? else { return None };
        let kernel = self.machine.program.kernel(function)?;
        let facts = [
            self.kernels.len() as u64,
            kernel.static_shared_end - self.machine.program.reserved_shared_bytes,
            kernel.max_threads,
            kernel.code.local_bytes,
            kernel.target,
        ];
        let values = [&facts, kernel.parameters.as_flattened()].concat();
        self.kernels.push(kernel.into());
        Some(values)
    }

    fn advance_and_report(&mut self) -> Result<Message> {
        let working = self.advance()?;
        let values =
            [working.into()].into_iter().chain(self.grids.iter().map(|grid| grid.launch.stream)).collect();
        Ok(Message {
            kind: self.error,
            values,
            text: std::mem::take(&mut self.machine.output),
            ..Message::default()
        })
    }

    /// Runs the grids for a while. Returns whether they have more to do that waits for nothing.
    fn advance(&mut self) -> Result<bool> {
        for _ in 0..ROUNDS_PER_REQUEST {
            let changes = self.machine.changes;
            let progress = match self.run_round() {
                Ok(progress) => progress,
                Err(stop) => return self.fail(stop).map(|()| false),
            };
            match progress {
                Progress::Finished => return Ok(false),
                Progress::Blocked => return Err(self.deadlock()),
                Progress::Spinning if changes == self.machine.changes => {
                    let (since, _) = *self.stuck.insert(
                        self.stuck.filter(|&(_, then)| then == changes).unwrap_or((Instant::now(), changes)),
                    );
                    let patience = if self.grids.iter().any(Grid::waits_for_host) {
                        DEADLOCK_ON_HOST_AFTER
                    } else {
                        DEADLOCK_AFTER
                    };
                    return if since.elapsed() > patience { Err(self.deadlock()) } else { Ok(false) };
                }
                // A round of a large grid is long, and the program may have been killed meanwhile.
                _ if is_readable(self.socket, Duration::ZERO) => break,
                Progress::Spinning | Progress::Working => {}
            }
        }
        Ok(true)
    }

    fn run_round(&mut self) -> Result<Progress, Stop> {
        let outcomes = self
            .grids
            .iter_mut()
            .map(|grid| grid.run_round(&mut self.machine))
            .collect::<Result<Vec<_>, _>>()?;
        let mut each = outcomes.iter();
        self.grids.retain(|_| each.next() != Some(&Progress::Finished));
        self.stuck = self.stuck.filter(|_| !outcomes.contains(&Progress::Finished));
        if outcomes.contains(&Progress::Finished) {
            // Depth first, so that a grid's descendants all end before the next in its stream starts.
            self.machine.children.sort_by_key(|&(is_tail, _)| is_tail);
            self.children.extend(self.machine.children.drain(..).rev().map(|(_, launch)| launch));
            if let Some(child) = self.children.pop() {
                self.grids.push(Grid::new(child));
                return Ok(Progress::Working);
            }
        }
        Ok(outcomes.into_iter().max().unwrap_or(Progress::Finished))
    }

    /// The numbers are those of `cudaError_t`.
    fn fail(&mut self, Stop { fault, line }: Stop) -> Result<()> {
        (self.grids, self.children, self.machine.children) = Default::default();
        self.error = match fault {
            Fault::IllegalAddress => 700,
            Fault::Assertion => 710,
            Fault::Misaligned => 716,
            Fault::InvalidCall => 718,
            Fault::Trap => 719,
            Fault::Unsupported(what) => {
                bail!("{}: {NAME} lacks {what}; run this program on a GPU", at(line.as_ref()))
            }
        };
        Ok(())
    }

    fn deadlock(&mut self) -> anyhow::Error {
        let mut counts = BTreeMap::new();
        self.grids.drain(..).for_each(|grid| grid.count_waiting(&mut counts));
        let describe = |((line, reason), count): ((Option<Line>, _), usize)| {
            format!(
                "\n  {}: {count} {} {reason}",
                at(line.as_ref()),
                if count == 1 { "warp waits" } else { "warps wait" }
            )
        };
        anyhow!("deadlock on {NAME}:{}", counts.into_iter().map(describe).collect::<String>())
    }
}

fn no_values((): ()) -> Vec<u64> {
    Vec::new()
}
