//! What the Rust side shares with the device code in `hooks/` and the host code in `runtime/`.

pub mod checks;
pub mod sources;

#[test]
fn the_checks_header_agrees() {
    use citrace::model::{Check, HOST_NOTE, KNOWN_ORIGIN, LOCAL_ARRAY, VERDICTS};
    let verdicts = VERDICTS.iter().map(|&(verdict, name)| (name, verdict as u64));
    assert!(verdicts.clone().map(|(_, number)| number).eq(0..VERDICTS.len() as u64));
    let checks = ["kBounds", "kInit", "kRace", "kSync"]
        .into_iter()
        .zip([Check::Bounds, Check::Init, Check::Race, Check::Sync].map(|check| 1 << check as u32));
    let flags = [
        ("kKnownOrigin", KNOWN_ORIGIN),
        ("kLocalArray", LOCAL_ARRAY),
        ("kHostNote", HOST_NOTE),
        ("sizeof(Finding) / 8", 13),
    ];
    sources::assert_agree("hooks/check/checks.h", verdicts.chain(checks).chain(flags));
}
