//! Prints the blocks that move the most bytes: `cargo run --example busiest_blocks a.citrace`.

use std::collections::HashMap;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name a recording")?;
    let recording = cudainstr::Recording::open(path)?;
    let mut bytes = HashMap::<_, u64>::new();
    recording.for_each_access::<cudainstr::Error>(|access| {
        let block = (access.launch.id, &access.launch.kernel, access.block());
        *bytes.entry(block).or_default() +=
            u64::from(access.mask().count_ones()) * u64::from(access.site.size);
        Ok(())
    })?;
    let mut blocks = Vec::from_iter(bytes);
    blocks.sort_by_key(|&(block, bytes)| (std::cmp::Reverse(bytes), block));
    for ((launch, kernel, block), bytes) in blocks.iter().take(5) {
        println!("launch {launch} ({kernel}), block {block}: {bytes} bytes");
    }
    for reason in recording.gaps() {
        eprintln!("incomplete: {reason}");
    }
    Ok(())
}
