use std::fmt;
use std::str::FromStr;

/// A GPU architecture such as `sm_90` or `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Architecture {
    pub number: u32,
    /// `a` for code that runs on this architecture alone, `f` on its family.
    pub suffix: Option<char>,
}

impl Architecture {
    pub const fn plain(number: u32) -> Self {
        Architecture { number, suffix: None }
    }

    /// clang knows no families, so their code is compiled as that of the plain architecture.
    pub fn as_clang_knows_it(self) -> Self {
        if self.suffix == Some('f') { Architecture::plain(self.number) } else { self }
    }

    /// Whether machine code for this architecture runs on `gpu`.
    pub fn runs_on(self, gpu: Architecture) -> bool {
        match self.suffix {
            Some('a') => self.number == gpu.number,
            _ => self.number / 10 == gpu.number / 10 && self.number <= gpu.number,
        }
    }

    /// Whether PTX for this architecture can be assembled for `gpu`.
    pub fn assembles_for(self, gpu: Architecture) -> bool {
        self.runs_on(gpu) || self.suffix.is_none() && self.number <= gpu.number
    }
}

impl FromStr for Architecture {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rest = ["sm_", "compute_", "lto_"]
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix))
            .unwrap_or_default();
        let digits = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
        let number = digits
            .parse()
            .map_err(|_| format!("`{text}` is not a GPU architecture; write one like sm_90"))?;
        Ok(Architecture { number, suffix: rest[digits.len()..].chars().next() })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "sm_{}{}", self.number, self.suffix.map(String::from).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machine_code_stays_in_its_generation_and_ptx_moves_forward() {
        let verdict = |code: &str, gpu| {
            let (code, gpu) = (code.parse::<Architecture>().unwrap(), Architecture::plain(gpu));
            (code.runs_on(gpu), code.assembles_for(gpu))
        };
        assert_eq!(verdict("sm_80", 86), (true, true));
        assert_eq!(verdict("compute_80", 90), (false, true));
        assert_eq!(verdict("sm_90a", 90), (true, true));
        assert_eq!(verdict("sm_90a", 100), (false, false));
        assert_eq!(verdict("sm_90", 80), (false, false));
    }
}
