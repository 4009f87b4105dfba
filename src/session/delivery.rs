//! The files that a run leaves: what `-o` becomes, where the recording lies meanwhile, and the reports.

use super::{Export, Outputs};
use crate::record::{Recorded, with_label};
use crate::report::{self, Report};
use crate::support::Usage;
use crate::support::output::{self, Content, Output};
use anyhow::{Result, bail};
use citrace::trace::Recording;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub struct Delivery {
    output: PathBuf,
    form: Form,
    /// Each with its option. They cover all of the run's processes.
    reports: Vec<(&'static str, PathBuf, report::Format)>,
}

/// What the main output holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Recording,
    Export(Export),
    Report(report::Format),
    /// The JSON report, for a mode that has no accesses to export.
    ReportOnOneLine,
}

/// What became of the file that `-o` names, or of one process's.
pub enum Fate {
    /// The size is None for a folder.
    Written(PathBuf, Option<u64>),
    /// Nothing was recorded, so the file that was there is left.
    Kept(PathBuf),
    /// Something else took the name while the program ran.
    Displaced(PathBuf),
}

impl Delivery {
    /// `stem` is the program's.
    pub fn plan(outputs: &Outputs, stem: &OsStr) -> Result<Delivery> {
        let usual = || (Path::new(stem).with_added_extension("citrace"), Form::Recording);
        let (output, form) = outputs.main.clone().unwrap_or_else(usual);
        if output::is_dash(&output) {
            bail!(Usage(
                "the program keeps stdout, so -o needs a file; -o /dev/null keeps no recording".into()
            ));
        }
        let mut reports = Vec::new();
        for (option, path, format) in [
            ("--json", &outputs.json, report::Format::Json),
            ("--sarif", &outputs.sarif, report::Format::Sarif),
        ] {
            if let Some(path) = path {
                reports.push((option, path.clone(), format));
            }
        }
        Ok(Delivery { output, form, reports })
    }

    /// Sees that all can be written, and that none of `inputs` would be lost.
    pub fn vet(&self, inputs: &[&Path]) -> Result<()> {
        let content = match self.form {
            Form::Recording => Content::Recording,
            Form::Export(format) => format.content(),
            Form::Report(_) | Form::ReportOnOneLine => Content::Other,
        };
        let mut outputs = vec![Output { option: "-o", path: &self.output, content }];
        outputs.extend(self.reports.iter().map(|(option, path, _)| Output::file(option, path)));
        output::vet(&outputs, inputs)
    }

    pub fn keeps_recording(&self) -> bool {
        self.form == Form::Recording && !output::is_stream(&self.output)
    }

    /// Where the recording lies while the program runs, and so what a run that is killed leaves.
    pub fn recording_path(&self) -> Option<PathBuf> {
        match self.form {
            _ if output::is_stream(&self.output) => None,
            Form::Recording => Some(self.output.clone()),
            _ => Some(self.output.with_added_extension(format!("{}.citrace", std::process::id()))),
        }
    }

    /// Opens what this run recorded, under the names that `report` would give its files.
    pub fn open(&self, recorded: &[Recorded]) -> Result<Vec<Recording>> {
        let open = |recorded: &Recorded| {
            let path = with_label(&self.output, recorded.label.as_deref());
            Ok(recorded.open(&path.file_stem().unwrap_or_default().to_string_lossy())?)
        };
        recorded.iter().map(open).collect()
    }

    /// These are written even if nothing ran, since an earlier run's verdict must not pass for this one's.
    pub fn write_reports(&self, recordings: &[Recording], report: &Report) -> Result<()> {
        for (_, path, format) in &self.reports {
            output::write_to(Some(path), |out| format.write(recordings, report, out))?;
        }
        Ok(())
    }

    /// Writes what `-o` names. `recordings` are those of `recorded`, and `report` is of them.
    pub fn write_output(
        &self,
        recorded: &[Recorded],
        recordings: &[Recording],
        report: &Report,
    ) -> Result<Vec<Fate>> {
        let is_stream = output::is_stream(&self.output);
        if recorded.iter().all(|recorded| recorded.is_placeholder) && self.output.exists() && !is_stream {
            return Ok(vec![Fate::Kept(self.output.clone())]);
        }
        let path_for =
            |recorded: &Recorded| with_label(&self.output, recorded.label.as_deref().filter(|_| !is_stream));
        let whole = Some(self.output.as_path());
        let mut fates = Vec::new();
        match self.form {
            Form::Recording => {
                for recorded in recorded {
                    fates.push(place_recording(recorded, path_for(recorded))?);
                }
            }
            Form::Export(format @ (Export::Json | Export::Jsonl)) => {
                for (recorded, recording) in recorded.iter().zip(recordings) {
                    let path = path_for(recorded);
                    format.write(std::slice::from_ref(recording), Some(&path))?;
                    fates.push(written(path));
                }
            }
            Form::Export(format) => {
                format.write(recordings, whole)?;
                fates.push(written(self.output.clone()));
            }
            Form::Report(format) => {
                output::write_to(whole, |out| format.write(recordings, report, out))?;
                fates.push(written(self.output.clone()));
            }
            Form::ReportOnOneLine => {
                let line = serde_json::to_string(report)? + "\n";
                output::write_bytes(whole, line.as_bytes())?;
                fates.push(written(self.output.clone()));
            }
        }
        if self.form != Form::Recording {
            // Only now, so that a conversion that fails leaves the recording.
            for path in recorded.iter().filter_map(|recorded| recorded.file.current_path()) {
                fs_err::remove_file(path)?;
            }
        }
        Ok(if is_stream { Vec::new() } else { fates })
    }
}

fn place_recording(recorded: &Recorded, path: PathBuf) -> Result<Fate> {
    if !recorded.file.was_named() {
        output::write_to(Some(&path), |out| {
            recorded.file.copy_to(out)?;
            Ok(())
        })?;
    } else if recorded.file.current_path().is_none() {
        return Ok(Fate::Displaced(path));
    }
    Ok(Fate::Written(path, Some(recorded.file.bytes()?)))
}

fn written(path: PathBuf) -> Fate {
    let bytes = path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
    Fate::Written(path, bytes)
}
