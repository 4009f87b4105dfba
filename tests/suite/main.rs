//! End-to-end tests of the `cudainstr` command. Those that need a GPU are shown as ignored without one.
//!
//! `CUDAINSTR_BINARY` names another binary to test, and `CUDAINSTR_REQUIRE_GPU` makes a missing GPU a failure.

mod building;
mod checking;
mod cpu_device;
mod debugging;
mod diagnosis;
mod driver;
mod failed_calls;
mod files;
mod formats;
mod frameworks;
mod frugality;
mod hangs;
mod harness;
mod layering;
mod like_nvcc;
mod loading;
mod machine_code;
mod no_rebuild;
mod page;
mod profiling;
mod programs;
mod projects;
mod python;
mod questions;
mod recording;
mod running;
mod streams;
mod stress;
mod summaries;
mod tuning;
mod unrebuilt;
mod verdicts;
mod without_llvm;

use nix::sys::signal::{SigHandler, Signal, signal};

fn main() {
    // A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
    // SAFETY: no handler is installed.
    unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }.unwrap();
    let mut suite = harness::Suite::new();
    for add in [
        building::add,
        checking::add,
        cpu_device::add,
        programs::add,
        debugging::add,
        diagnosis::add,
        driver::add,
        failed_calls::add,
        files::add,
        formats::add,
        hangs::add,
        layering::add,
        like_nvcc::add,
        loading::add,
        no_rebuild::add,
        unrebuilt::add,
        page::add,
        profiling::add,
        summaries::add,
        tuning::add,
        frugality::add,
        projects::add,
        python::add,
        frameworks::add,
        machine_code::add,
        questions::add,
        recording::add,
        streams::add,
        stress::add,
        verdicts::add,
        without_llvm::add,
    ] {
        add(&mut suite);
    }
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), suite.trials).exit();
}
