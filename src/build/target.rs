//! Which architecture a build is for.

use crate::toolchain::Architecture;

/// What to build for when neither a flag nor a GPU says.
const DEFAULT_ARCHITECTURE: Architecture = Architecture::plain(90);

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Target {
    /// What the source is compiled as, which `__CUDA_ARCH__` shows.
    pub source: Architecture,
    /// What the PTX is assembled for.
    pub machine: Architecture,
}

impl Target {
    /// One build has one architecture: the best of those asked for that `device` can run. Linked device code
    /// holds no PTX for the driver to compile, so older PTX is assembled for the device here.
    pub fn choose(asked: &[Architecture], device: Option<Architecture>) -> Target {
        let newest = asked.iter().copied().max();
        let Some(device) = device else {
            let source = newest.unwrap_or(DEFAULT_ARCHITECTURE);
            return Target { source, machine: source };
        };
        let newest_usable = asked.iter().copied().filter(|asked| asked.assembles_for(device)).max();
        let source = newest_usable.or(newest).unwrap_or(device);
        let is_older = source.assembles_for(device) && !source.runs_on(device);
        Target { source, machine: if is_older { device } else { source } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_is_the_best_that_the_device_runs() {
        let choose = |asked: &[u32], device: Option<u32>| {
            let asked: Vec<_> = asked.iter().copied().map(Architecture::plain).collect();
            let target = Target::choose(&asked, device.map(Architecture::plain));
            (target.source.number, target.machine.number)
        };
        assert_eq!(choose(&[], Some(86)), (86, 86));
        assert_eq!(choose(&[75, 80, 100], Some(90)), (80, 90));
        assert_eq!(choose(&[80], Some(86)), (80, 80));
        assert_eq!(choose(&[100], Some(90)), (100, 100));
        assert_eq!(choose(&[80], None), (80, 80));
    }
}
