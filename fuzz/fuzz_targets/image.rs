#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    cudainstr::fuzzing::read_image(input);
});
