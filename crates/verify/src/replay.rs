//! Rebuilds the tree and governance record by record, and decides each decision again.

use std::collections::BTreeSet;

use lychgate_core::{
    Act, Actor, Assessment, Case, Charter, Decision, Digest, Event, Governance, Id, Kind, Link,
    Payload, Reason, Record, Rejection, Rulebook, Ruling, RunPayload, SandboxGrants, Verdict,
    decide, order_text,
};
use lychgate_ledger::{Checkpoint, Frontier, leaf_hash, root_from_proof};
use rayon::prelude::*;

use crate::export::{Covers, Header, Line};
use crate::orders::OrderBook;
use crate::report::{Fault, ensure};
use crate::tags::TagBook;
use crate::{ALL_RECORDS, Report, Request};

const OTHER_MACHINES: &str = "launches and file changes on other machines";
const UNREAD_CLAIMS: &str = "the claims of orders whose payloads are not here";

pub struct Replay<'a> {
    header: &'a Header,
    checkpoint: Checkpoint,
    since: Option<Checkpoint>,
    covers: Covers,
    report: &'a mut Report,
    tree: Frontier,
    governance: Governance,
    tags: TagBook,
    orders: OrderBook,
    /// For each record so far, unless only some are here.
    is_allow: Vec<bool>,
    /// Decisions that came without their payload.
    unread: Vec<Id>,
    erased: BTreeSet<Id>,
    /// How many were taken from `unread`, since they were erased by age.
    aged: u64,
    /// Whether any decision that `covers` includes has been recomputed.
    has_covered: bool,
    /// Set when a charter cannot be evaluated here. The tree is still checked.
    unknown_semantics: Option<u32>,
}

/// A line, with all the work done on it that needs no other line.
struct Entry {
    record: Record,
    hash: Digest,
    payload: Option<Payload>,
    order: Option<Digest>,
    is_followed: bool,
}

impl<'a> Replay<'a> {
    pub fn new(
        header: &'a Header,
        request: &Request,
        report: &'a mut Report,
    ) -> Result<Self, Fault> {
        let checkpoint =
            Checkpoint::claimed(&header.checkpoint).map_err(|e| Fault::Defeated(e.to_string()))?;
        ensure(checkpoint.ledger == request.root, || {
            format!("the export is of another ledger, with root {}", checkpoint.ledger)
        })?;
        let sparse = matches!(header.covers, Covers::Decision(_));
        let covers = request.covers.as_ref().unwrap_or(&header.covers).clone();
        (report.covers, report.size) = (Some(covers.clone()), checkpoint.size);
        report.attested.extend([
            "which run a token belongs to",
            "malformed proposals",
            "what servers offered",
            "observed state",
            "which reads an agent was shown",
            "origins",
            "a judge's answers",
            "outcomes and tokens used",
        ]);
        if sparse {
            report.attested.extend([
                "budget totals",
                "labels",
                "deeds",
                "that its run and approvals were unspent",
                "that its governance was the latest",
            ]);
        }
        let governance = Governance { sparse, ..Governance::default() };
        let (tree, tags, orders, is_allow, unread, erased) = Default::default();
        Ok(Self {
            header,
            checkpoint,
            since: request.since,
            covers,
            report,
            tree,
            governance,
            tags,
            orders,
            is_allow,
            unread,
            erased,
            aged: 0,
            has_covered: false,
            unknown_semantics: None,
        })
    }

    pub fn feed(&mut self, lines: &[Vec<u8>]) -> Result<(), Fault> {
        let proved_under = self.governance.sparse.then_some(self.checkpoint);
        let entries: Vec<_> =
            lines.par_iter().map(|line| Entry::read(line, proved_under)).collect();
        // A stretch ends with a record that may change the charter or the facts.
        for stretch in
            entries.split_inclusive(|entry| entry.as_ref().is_ok_and(Entry::changes_rules))
        {
            let rulebook = self.governance.authority.rulebook().clone();
            let assess = |entry: &Result<Entry, _>| entry.as_ref().ok()?.assess(&rulebook);
            let assessments: Vec<_> = stretch.par_iter().map(assess).collect();
            for (entry, assessment) in stretch.iter().zip(&assessments) {
                let line = self.report.records + 2;
                let entry = entry
                    .as_ref()
                    .map_err(|cause| Fault::Defeated(format!("line {line}: {cause}")))?;
                self.step(entry, assessment.as_ref())?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), Fault> {
        let Self { header, checkpoint, covers, report, governance, .. } = self;
        let (found, declared) = (report.records, header.records);
        ensure(found == declared, || {
            format!("the export declares {declared} records and holds {found}")
        })?;
        ensure(governance.authority.root == Some(report.root), || {
            "the export has no first record".into()
        })?;
        let whole = self.tree.size() == checkpoint.size && self.tree.root() == checkpoint.tree;
        ensure(whole || governance.sparse, || {
            "the records do not hash to the signed checkpoint".into()
        })?;
        Checkpoint::open(&header.checkpoint, &governance.authority.gate_keys)
            .map_err(|e| Fault::Defeated(e.to_string()))?;

        report.scope = governance.authority.boundary();
        ensure(header.scope.is_none() || header.scope == report.scope, || {
            "the scope in the header is not the one that was last ratified".into()
        })?;

        // Whoever always keeps the latest report must not lose the checkpoint that this fell short of.
        let is_advance = self.since.is_none() || report.extends.is_some();
        report.checkpoint = is_advance.then(|| header.checkpoint.clone());

        let withheld = || self.unread.iter().filter(|id| !self.erased.contains(id));
        report.withheld = withheld().count() as u64;
        report.erased = self.aged + self.unread.len() as u64 - report.withheld;
        let selected =
            matches!(&covers, Covers::Range { conditions, .. } if !conditions.is_empty());
        if selected {
            report.attested.push("that no withheld decision meets the conditions");
        }
        let missing = if let Some(version) = self.unknown_semantics {
            format!("a verifier for semantics {version}")
        } else if let Some(since) = self.since.filter(|_| report.extends.is_none()) {
            match governance.sparse {
                true => ALL_RECORDS.into(),
                false => format!(
                    "records {} to {}, which the earlier checkpoint has",
                    checkpoint.size,
                    since.size.saturating_sub(1)
                ),
            }
        } else if governance.sparse && covers != header.covers {
            "the other decisions: this is the export of one".into()
        } else if let Some(id) = withheld().find(|id| covers.includes(**id) && !selected) {
            format!("the payload of decision {id}, which is withheld")
        } else if let Covers::Range { to, .. } = covers
            && (checkpoint.size..Id::MAX).contains(&to)
            && covers != header.covers
        {
            format!("the records from {} on", checkpoint.size)
        } else if matches!(covers, Covers::Range { from, to, .. } if from > to.min(checkpoint.size - 1))
        {
            format!("a range that has records in it: they end at {}", checkpoint.size - 1)
        } else if let Covers::Decision(id) = covers
            && !self.has_covered
        {
            format!("decision {id}, with its payload")
        } else if report.decisions == 0 && report.erased + report.withheld > 0 {
            "any decision to recompute: each is withheld or erased".into()
        } else {
            return Ok(());
        };
        Err(Fault::Missing(missing))
    }

    fn step(&mut self, entry: &Entry, assessment: Option<&Assessment>) -> Result<(), Fault> {
        let Entry { record, hash, payload, .. } = entry;
        let id = record.id;
        let is_first = self.report.records == 0;
        ensure(!is_first || *hash == self.report.root, || {
            "the first record does not hash to the root".into()
        })?;
        let expected = self.governance.activity.size;
        let in_place = id == expected || (self.governance.sparse && id > expected);
        ensure(in_place, || format!("record {id} stands where record {expected} belongs"))?;
        self.check_release(record)?;
        match (&record.event, payload) {
            (Event::Decision(_), Some(_))
                if self.governance.authority.charter.semantics > Charter::SEMANTICS =>
            {
                self.unknown_semantics = Some(self.governance.authority.charter.semantics);
            }
            (Event::Decision(decision), Some(payload)) => {
                self.recompute(entry, decision, payload, assessment)?
            }
            (Event::Decision(_), None) => self.unread.push(id),
            (Event::Act(signed) | Event::Restored(signed), _) => {
                self.report.acts += 1;
                if let Act::Erase { records, old } = signed.act() {
                    self.erased.extend(records);
                    if let Some(old) = old {
                        self.aged +=
                            self.unread.extract_if(.., |id| old.covers(*id)).count() as u64;
                    }
                }
            }
            (Event::Claim(claim), _) => {
                let checked = self.orders.check(&self.governance, claim, record.time.ms);
                let wrong = || {
                    Fault::Defeated(format!(
                        "record {id}: the claim is not what order {} was due",
                        claim.order.id
                    ))
                };
                if !checked.ok_or_else(wrong)? && !self.report.attested.contains(&UNREAD_CLAIMS) {
                    self.report.attested.push(UNREAD_CLAIMS);
                }
            }
            (Event::Outcome { decision, .. }, _) => self.orders.close(*decision),
            _ => {}
        }
        if let Event::Decision(decision) = &record.event
            && entry.is_followed
            && decision.ruling.order.is_some()
        {
            self.orders.note(Link { id, hash: *hash }, decision, payload.as_ref());
        }
        self.governance.apply(record, *hash).map_err(|rejection| match rejection {
            Rejection::Format(version) => {
                Fault::Missing(format!("a verifier for format {version}"))
            }
            rejection => Fault::Defeated(format!("record {id}: {rejection}")),
        })?;
        self.tree.push(*hash, |_| {});
        if let Some(since) =
            self.since.filter(|since| since.size == id + 1 && !self.governance.sparse)
        {
            ensure(since.tree == self.tree.root(), || {
                format!("records 0 to {id} are not those of the earlier checkpoint")
            })?;
            self.report.extends = Some(since.size);
        }
        self.report.records += 1;
        self.report.ends_at = record.time.ms;
        Ok(())
    }

    /// The fold passes over an outcome of anything that is not open, so it would not notice.
    fn check_release(&mut self, Record { id, event, .. }: &Record) -> Result<(), Fault> {
        if self.governance.sparse {
            return Ok(());
        }
        if let Event::Outcome { decision, .. } | Event::Usage { decision, .. } = event {
            let is_allow = usize::try_from(*decision).ok().and_then(|at| self.is_allow.get(at));
            ensure(is_allow == Some(&true), || {
                format!("record {id} tells of the release of {decision}, which is no earlier allow")
            })?;
        }
        self.is_allow
            .push(matches!(event, Event::Decision(it) if it.ruling.verdict == Verdict::Allow));
        Ok(())
    }

    fn recompute(
        &mut self,
        Entry { record, order, .. }: &Entry,
        recorded: &Decision,
        payload: &Payload,
        assessment: Option<&Assessment>,
    ) -> Result<(), Fault> {
        let (id, time) = (record.id, record.time.ms);
        let action = match (&payload.proposal, assessment, &recorded.tags) {
            (Err(_), _, None) => None,
            (Ok(intent), Some(found), Some(tags)) if self.tags.agrees(tags, &found.subjects) => {
                Some((intent, found, tags))
            }
            _ => {
                return Err(Fault::Defeated(format!(
                    "decision {id}: its tags do not stand for its values"
                )));
            }
        };
        let is_remote = matches!(recorded.kind, Some(Kind::Sandbox | Kind::Files))
            && action.is_some_and(|(it, ..)| it.args().get(SandboxGrants::ATTESTED_BY).is_some());
        if is_remote && !self.report.attested.contains(&OTHER_MACHINES) {
            self.report.attested.push(OTHER_MACHINES);
        }
        if self.governance.sparse {
            self.governance.assume(recorded, time);
        }
        let case =
            Case { actor: &payload.actor, action, evidence: recorded.evidence, order: *order };
        let mut again = decide(&self.governance, &case, id, time);
        if self.governance.sparse
            && again.ruling.reason == Reason::NeedsApproval
            && again.ruling.hold == Some(id)
        {
            // Whether the queue of pending items was full cannot be seen from here.
            again.ruling.hold = recorded.ruling.hold.and(Some(id));
            again.ruling.expires_at = recorded.ruling.hold.and(again.ruling.expires_at);
        }
        ensure(again == *recorded, || difference(id, &recorded.ruling, &again.ruling))?;
        let same_rules = assessment.and_then(Assessment::rules) == payload.rules.as_ref();
        ensure(same_rules, || {
            format!("decision {id}: the rules that fire are not the recorded ones")
        })?;
        if let Some(assessment) = assessment {
            self.tags.note(recorded, &assessment.subjects, &self.governance);
        }
        self.report.decisions += 1;
        self.has_covered |= self.covers.includes(id);
        Ok(())
    }
}

impl Entry {
    fn read(line: &[u8], proved_under: Option<Checkpoint>) -> Result<Self, String> {
        let line: Line<'_> = serde_json::from_slice(line).map_err(|error| error.to_string())?;
        let bytes = line.record.get().as_bytes();
        let (record, hash) =
            (Record::parse(bytes).map_err(|error| error.to_string())?, leaf_hash(bytes));
        if let Some(Checkpoint { size, tree, .. }) = proved_under
            && root_from_proof(hash, record.id, size, &line.proof.unwrap_or_default()) != Some(tree)
        {
            return Err(format!("record {} is not under the signed checkpoint", record.id));
        }
        let bytes = line.payload.map(|payload| payload.get().as_bytes());
        if bytes.is_some_and(|bytes| Some(Digest::of(bytes)) != record.payload) {
            return Err(format!("the payload is not the one that record {} binds", record.id));
        }
        let (payload, kind) = match (&record.event, bytes) {
            (Event::Decision(decision), Some(bytes)) => {
                (Some(Payload::read(decision, bytes)?), decision.kind)
            }
            (Event::Run(terms), Some(bytes)) => {
                let run: RunPayload = serde_json::from_slice(bytes).map_err(|e| e.to_string())?;
                if terms.attributes != Some(Actor::seal(&run.attributes_salt, &run.attributes)) {
                    return Err(format!("run {}: its payload has other attributes", record.id));
                }
                (None, None)
            }
            _ => (None, None),
        };
        let order = payload.as_ref().filter(|_| kind == Some(Kind::Adapter)).and_then(|payload| {
            Some(Digest::of(&order_text(
                &payload.salt,
                payload.proposal.as_ref().ok()?,
                payload.observed.view(),
            )))
        });
        Ok(Self { record, hash, payload, order, is_followed: line.followed })
    }

    fn assess(&self, rulebook: &Rulebook) -> Option<Assessment> {
        let payload = self.payload.as_ref()?;
        Some(rulebook.assess(
            &payload.actor,
            payload.proposal.as_ref().ok()?,
            &payload.observed,
            self.record.time.ms,
        ))
    }

    fn changes_rules(&self) -> bool {
        let Event::Act(signed) = &self.record.event else { return false };
        signed.act().may_change_rules()
    }
}

fn difference(id: Id, recorded: &Ruling, again: &Ruling) -> String {
    let [was, is] =
        [recorded, again].map(|ruling| format!("{} ({})", ruling.verdict, ruling.reason));
    if was == is {
        format!(
            "decision {id} has the right verdict, {is}, but not the surface, causes, debits or approvals that go with it"
        )
    } else {
        format!("decision {id} is recorded as {was} but recomputes as {is}")
    }
}
