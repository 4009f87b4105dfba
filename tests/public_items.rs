//! Each item that a program may name under `cudainstr::` is still there, and is the same as `citrace`'s.

use cudainstr::{
    Access, Allocation, AllocationKind, DeviceInfo, Direction, Error, HostCopy, HostLine, Launch, Object, Op,
    Recording, RunInfo, SiteInfo, SourceLocation, Space, Transfer,
};

/// Of `examples/pipeline.cu`, from whose source the expected values follow.
fn pipeline() -> Recording {
    citrace::Recording::open("testdata/recordings/pipeline-v2.citrace").unwrap()
}

#[test]
fn the_hosts_calls_are_read() {
    let recording = pipeline();
    let RunInfo { device: DeviceInfo { name, .. }, filters, .. } = recording.info();
    assert!(!name.is_empty() && filters.is_empty());

    let launches: &[Launch] = recording.launches();
    assert_eq!(Vec::from_iter(launches.iter().map(|launch| &*launch.kernel)), ["weigh", "transpose", "fold"]);

    let particles: &Allocation = &recording.allocations()[0];
    assert_eq!((particles.kind, particles.size), (AllocationKind::Device, 4096 * 16));
    assert!(matches!(particles.at, Some(HostLine { line: 36, .. })));

    let HostCopy { transfer: Transfer { direction, bytes, .. }, .. } = recording.transfers()[0];
    assert_eq!((direction, bytes), (Direction::HostToDevice, particles.size));
}

#[test]
fn accesses_are_read() {
    let recording = pipeline();
    let mut loads_of_tile = 0;
    let count = |access: Access| {
        let SiteInfo { op, location: SourceLocation { line, .. }, .. } = *access.site;
        if access.space() == Space::Shared && op == Some(Op::Load) {
            let address = access.addresses(&mut [0; 32])[0];
            let object = recording.object_at(access.launch, Space::Shared, address);
            assert!(matches!(object, Some(Object::Variable { name: "tile", .. })));
            assert_eq!(line, 23);
            loads_of_tile += 1;
        }
        Ok::<(), Error>(())
    };
    recording.for_each_access(count).unwrap();
    assert_eq!(loads_of_tile, 4096 / 32);
    assert!(recording.gaps().is_empty());
}

#[test]
fn another_file_is_refused() {
    assert!(matches!(Recording::open("Cargo.toml"), Err(Error::NotARecording(_))));
}
