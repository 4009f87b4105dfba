//! Turns what one recording holds into findings: the hooks' records, the shim's, leaks and failed calls.

use super::waits::Waits;
use super::{Finding, Line, Place, Subject};
use citrace::analysis::streams::{Party, Race, Races, races_by_check};
use citrace::model::*;
use citrace::trace::{Access, Allocation, Launch, Object, Recording, SiteInfo, SourceLocation};
use std::collections::BTreeSet;

/// Every finding, not merged yet. Operations that ran unchecked go to `unchecked`.
pub fn read<'r>(recording: &'r Recording, unchecked: &mut Vec<&'r SiteInfo>) -> Vec<Finding<'r>> {
    let reader = Reader { recording };
    let mut found = reader.by_kernels(unchecked);
    for (evidence, at) in &recording.checking().by_host {
        found.push(reader.finding(evidence, reader.on_host(at.as_ref()), None));
    }
    if recording.info().checks.has(Check::Leak) {
        let leaked = recording.allocations().iter().filter(|allocation| is_leaked(allocation));
        found.extend(leaked.map(|allocation| reader.leak(allocation)));
    }
    for (failure, at) in &recording.checking().failures {
        found.push(reader.failure(failure, at.as_ref()));
    }
    found
}

/// Returns the notices of what may have been missed.
pub fn add_stream_races<'r>(recording: &'r Recording, found: &mut Vec<Finding<'r>>) -> Vec<String> {
    let reader = Reader { recording };
    let Races { races, notices } = races_by_check(recording);
    // Whether such an access also met unwritten or freed memory was an accident of timing.
    let racing = BTreeSet::from_iter(
        races.iter().flat_map(|race| race.parties.map(|party| (party.line(), party.work.launch))),
    );
    let is_accident = |finding: &Finding| {
        matches!(finding.kind, Verdict::UninitializedRead | Verdict::UseAfterFree)
            && racing.contains(&((finding.at.file, finding.at.line), finding.launch))
    };
    found.retain(|finding| !is_accident(finding));
    found.extend(races.into_iter().map(|race| reader.stream_race(race)));
    notices
}

fn is_leaked(allocation: &Allocation) -> bool {
    let needs_free = !matches!(allocation.kind, AllocationKind::Variable | AllocationKind::Registered);
    needs_free && allocation.freed_before_launch.is_none()
}

fn line_of(at: &HostLine) -> Line<'_> {
    Line { file: &at.file, line: at.line }
}

struct Reader<'r> {
    recording: &'r Recording,
}

impl<'r> Reader<'r> {
    fn on_host(&self, at: Option<&'r HostLine>) -> Place<'r> {
        let (file, line) = at.map_or(("<unknown>", 0), |at| (&at.file, at.line));
        Place { file, line, source: self.recording.source_line(file, line), ..Place::default() }
    }

    fn on_device(&self, site: &'r SiteInfo, who: Option<[u32; 2]>) -> Place<'r> {
        let SourceLocation { file, line, column, .. } = &site.location;
        let (block, thread) = who.map(|[block, thread]| (block, thread)).unzip();
        Place {
            file,
            line: *line,
            column: *column,
            source: self.recording.source_line(file, *line),
            op: site.op,
            block,
            thread,
            chain: &site.chain,
            work: None,
            language: site.layout.language,
        }
    }

    /// An offset in a library's kernel tells the user less than their own call. The chain keeps it.
    fn in_launch(&self, site: &'r SiteInfo, who: Option<[u32; 2]>, call: Option<&'r HostLine>) -> Place<'r> {
        let at = self.on_device(site, who);
        if at.file != MACHINE_CODE_FILE || call.is_none() {
            return at;
        }
        let Place { file, line, source, .. } = self.on_host(call);
        Place { file, line, source, ..at }
    }

    /// Where the hooks' word for a making or a freeing points.
    fn line_named(&self, word: u64) -> Option<Line<'r>> {
        match self.recording.checking().notes.get(&(word ^ HOST_NOTE)) {
            Some((at, None)) => at.as_ref().map(line_of),
            _ => self
                .recording
                .site(word)
                .map(|site| Line { file: &site.location.file, line: site.location.line }),
        }
    }

    fn subject(&self, evidence: &Evidence) -> Option<Subject<'r>> {
        let name = match evidence.made {
            0 => return None,
            made if made == KNOWN_ORIGIN | LOCAL_ARRAY => Some("a local array".into()),
            made if made & KNOWN_ORIGIN != 0 => {
                self.recording.variable(made ^ KNOWN_ORIGIN).map(|variable| variable.name.clone())
            }
            made => {
                let note = self.recording.checking().notes.get(&(made ^ HOST_NOTE));
                note.and_then(|(_, symbol)| symbol.as_deref().map(demangle))
            }
        };
        let offset = evidence.address.wrapping_sub(evidence.object_start) as i64;
        Some(Subject {
            name,
            size: evidence.object_size,
            offset,
            allocated_at: self.line_named(evidence.made),
            freed_at: self.line_named(evidence.freed),
        })
    }

    fn finding(&self, evidence: &Evidence, at: Place<'r>, launch: Option<&'r Launch>) -> Finding<'r> {
        Finding {
            kind: evidence.verdict,
            at,
            count: 1,
            message: String::new(),
            kernel: launch.map(|launch| &*launch.kernel),
            launch: launch.map(|launch| launch.id),
            rank: self.recording.info().rank,
            space: None,
            address: evidence.address,
            size: evidence.size,
            object: self.subject(evidence),
            argument: None,
            other: None,
            wait: None,
            cure: None,
            debug: String::new(),
            detail: 0,
            failure: None,
        }
    }

    fn by_kernels(&self, unchecked: &mut Vec<&'r SiteInfo>) -> Vec<Finding<'r>> {
        let recording = self.recording;
        let mut found = Vec::new();
        let mut waits = Waits::default();
        for frame in 0..recording.frame_count() {
            recording.visit_frame(frame, |record| {
                // A finding travels as a request, with its words in place of addresses.
                let Some((evidence, rest)) = evidence_in(record.request.lane_addresses(&mut [0; 32])) else {
                    return;
                };
                match evidence.verdict {
                    Verdict::Stuck => recording.note_stuck(record.site),
                    Verdict::NotChecked => {
                        recording.note_if_partial(record.site);
                        unchecked.push(record.site);
                    }
                    Verdict::Deadlock | Verdict::GoesOn => {
                        self.note_wait(&mut waits, &record, &evidence, &rest)
                    }
                    _ => found.push(self.by_kernel(&record, &evidence, &rest)),
                }
            });
        }
        // Waits may yet end, and a fault ends them with nobody left to say so.
        if !recording.is_live() && !recording.has_fault() {
            found.extend(waits.standing());
        }
        self.settle_unknown_memory(&mut found);
        found.sort_by_key(|finding| (finding.launch, finding.at.block, finding.at.thread));
        found
    }

    fn by_kernel(&self, record: &Access<'r, '_>, evidence: &Evidence, rest: &DeviceEvidence) -> Finding<'r> {
        let count = match self.recording.checking().counts.get(&(record.launch.context, rest.index)) {
            Some(&count) if evidence.verdict != Verdict::UnknownMemory => count,
            _ => 1,
        };
        let at = self.in_launch(record.site, Some([record.block(), rest.thread]), record.launch.at.as_ref());
        Finding {
            count,
            space: record.site.op.map(|_| record.space()),
            other: self.recording.site(rest.other_site).map(|site| self.on_device(site, rest.other)),
            argument: record.site.layout.argument.as_deref(),
            detail: rest.detail,
            ..self.finding(evidence, at, Some(record.launch))
        }
    }

    fn note_wait(
        &self,
        waits: &mut Waits<'r>,
        record: &Access<'r, '_>,
        evidence: &Evidence,
        rest: &DeviceEvidence,
    ) {
        let Some(told) = ToldWait::of(evidence, rest) else { return };
        let finding = (evidence.verdict == Verdict::Deadlock).then(|| {
            let at = self.on_device(record.site, Some([told.block, told.thread]));
            let is_in_memory = told.wait.awaited != Awaited::Barrier;
            Finding {
                wait: Some(told.wait),
                space: is_in_memory.then(|| record.space()),
                address: if is_in_memory { evidence.address } else { 0 },
                size: 0,
                ..self.finding(evidence, at, Some(record.launch))
            }
        });
        waits.add(record.launch.id, &told, finding);
    }

    /// Memory that the shim did not see allocated may well be valid, unless the GPU then faulted.
    fn settle_unknown_memory(&self, found: &mut Vec<Finding<'r>>) {
        let last_started = self.recording.launches().iter().rfind(|launch| launch.started);
        let faulted = last_started.filter(|_| self.recording.has_fault()).map(|launch| launch.id);
        found.retain(|finding| finding.kind != Verdict::UnknownMemory || finding.launch == faulted);
        for finding in found {
            if finding.kind == Verdict::UnknownMemory {
                finding.kind = Verdict::OutOfBounds;
            }
        }
    }

    fn stream_race(&self, race: Race<'r>) -> Finding<'r> {
        let Race { kind, parties, address, size, object, count, cure } = race;
        let [first, second] = parties.map(|Party { work, site, who, op }| {
            let place = site.map_or_else(|| self.on_host(work.at), |site| self.in_launch(site, who, work.at));
            Place { op, work: Some(work), ..place }
        });
        let is_of_free = kind == Verdict::UseAfterFree;
        let object = object.map(|object| Subject {
            name: if let Object::Variable { name, .. } = object { Some(name.into()) } else { None },
            size: object.range().end - object.range().start,
            offset: address.wrapping_sub(object.range().start) as i64,
            allocated_at: if let Object::Allocation(allocation) = object {
                allocation.at.as_ref().map(line_of)
            } else {
                None
            },
            freed_at: parties[1].work.at.filter(|_| is_of_free).map(line_of),
        });
        let launch = parties.iter().find_map(|party| self.recording.launch(party.work.launch?));
        let mut finding = Finding {
            count,
            space: Some(Space::Global),
            object,
            other: (!is_of_free).then_some(second),
            cure: Some(cure),
            ..self.finding(&Evidence { address, size, ..Evidence::bare(kind) }, first, launch)
        };
        finding.message = super::message::of_unordered(&finding, &parties);
        finding
    }

    fn leak(&self, leaked: &'r Allocation) -> Finding<'r> {
        let evidence =
            Evidence { address: leaked.address, size: leaked.size, ..Evidence::bare(Verdict::Leak) };
        let at = leaked.at.as_ref();
        let object = Subject {
            name: None,
            size: leaked.size,
            offset: 0,
            allocated_at: at.map(line_of),
            freed_at: None,
        };
        Finding { object: Some(object), ..self.finding(&evidence, self.on_host(at), None) }
    }

    /// A launch or another call that the CUDA runtime refused.
    fn failure(&self, failure: &'r Failure, at: Option<&'r HostLine>) -> Finding<'r> {
        Finding {
            kernel: failure.kernel.as_deref(),
            failure: Some(failure),
            ..self.finding(&Evidence::bare(failure.verdict), self.on_host(at), None)
        }
    }
}
