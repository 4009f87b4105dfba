//! For tests: the requests whose costs Nsight Compute measured.

use citrace::model::{Op, Sample, Space, lanes};

#[derive(Debug, serde::Deserialize)]
pub struct Measured {
    pub space: Space,
    pub op: Op,
    pub size: u32,
    /// In hexadecimal, after `0x`.
    mask: String,
    /// By lane, whether it is active or not.
    pub offsets: [u64; 32],
    pub actual: u64,
    pub ideal: u64,
}

impl Measured {
    pub fn all() -> Vec<Measured> {
        let text = ["warp-costs", "wide-loads"]
            .map(|name| std::fs::read_to_string(format!("testdata/reference/{name}.jsonl")).unwrap())
            .concat();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn sample(&self) -> Sample {
        let mask = u32::from_str_radix(&self.mask[2..], 16).unwrap();
        Sample { mask, addresses: lanes(mask).map(|lane| self.offsets[lane]).collect() }
    }
}
