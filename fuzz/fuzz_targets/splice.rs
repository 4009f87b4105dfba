#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    cudainstr::fuzzing::splice_ptx(input);
});
