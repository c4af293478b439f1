//! The metrics. Every label's values are a fixed list, so no caller can add a series.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lychgate_core::{Governance, Millis, Reason, StasisCause, Verdict};
use lychgate_gate::Gate;
use lychgate_surfaces::share::Pool;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabelSet, MetricEncoder, NoLabelSet, text,
};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use crate::Door;
use crate::listen::{DoorLoad, Load};

pub struct Metrics {
    pub gate: Gate,
    pub load: Arc<Load>,
    /// `None` if it could not be read.
    pub ledger: Option<Ledger>,
}

/// What is the same at every gate of one ledger.
#[derive(Clone)]
pub struct Ledger {
    records: u64,
    pending: usize,
    stases: Vec<StasisCause>,
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Ledger {
    pub fn of(Governance { authority, activity, .. }: &Governance, now: Millis) -> Self {
        Self {
            records: activity.size,
            pending: activity.holds.pending(now).count(),
            stases: authority.stases.values().map(|stasis| stasis.cause).collect(),
        }
    }
}

impl Metrics {
    /// In the OpenMetrics text format.
    pub fn text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        text::encode(&mut text, &registry).map(|()| text)
    }

    fn of_ledger(&self, page: &mut Page) -> fmt::Result {
        let is_read = u8::from(self.ledger.is_some());
        page.one(Gauge, "ledger_up", "Whether the ledger could be read.", is_read.into())?;
        let Some(Ledger { records, pending, stases }) = &self.ledger else { return Ok(()) };
        page.one(Gauge, "ledger_records", "Records in the ledger.", *records as f64)?;
        page.one(Gauge, "pending_holds", "Held actions that wait for a person.", *pending as f64)?;
        let by_cause = StasisCause::ALL.iter().map(|cause| {
            ([("cause", cause.word())], stases.iter().filter(|own| *own == cause).count() as f64)
        });
        page.many(Gauge, "stases", "Stases in force.", by_cause)
    }

    fn of_sequencer(&self, page: &mut Page) -> fmt::Result {
        let decisions = self.gate.decisions_made();
        let decisions = decisions
            .filter(|(verdict, reason, count)| *count > 0 || goes_with(*verdict, *reason))
            .map(|(verdict, reason, count)| {
                ([("verdict", verdict.word()), ("reason", reason.word())], count as f64)
            });
        page.many(Counter, "decisions", "Decisions that this gate made.", decisions)?;
        let work = self.gate.workload();
        let lanes = [("first", work.waiting_first), ("agent", work.waiting_agent)];
        let lanes = lanes.map(|(lane, jobs)| ([("lane", lane)], jobs as f64));
        page.many(Gauge, "queue_jobs", "Jobs that wait for the sequencer.", lanes)?;
        page.one(
            Counter,
            "queue_refusals",
            "Jobs that found the queue full.",
            work.refused as f64,
        )?;
        page.one(Counter, "batches", "Turns that the sequencer took.", work.batches as f64)?;
        page.one(Counter, "batch_jobs", "Jobs in those turns.", work.jobs as f64)?;
        page.one(Counter, "batch_seconds", "Time in those turns.", work.busy.as_secs_f64())
    }

    fn of_answers(&self, page: &mut Page) -> fmt::Result {
        let statuses = self.doors().flat_map(|(door, load)| {
            load.statuses().map(move |(status, count)| {
                ([("door", door.to_owned()), ("status", status.to_string())], count as f64)
            })
        });
        page.many(Counter, "requests", "Requests that were answered.", statuses)?;
        let name = "lychgate_request_duration_seconds";
        let help = "From a request's head to its reply's, with any wait that it asked for.";
        let mut family = page.0.encode_descriptor(name, help, None, Histogram)?;
        self.doors().try_for_each(|(door, load)| {
            let (seconds, buckets) = load.durations();
            let count = buckets.iter().map(|(_, count)| count).sum();
            family
                .encode_family(&[("door", door)])?
                .encode_histogram::<NoLabelSet>(seconds, count, &buckets, None)
        })
    }

    fn of_limits(&self, page: &mut Page) -> fmt::Result {
        let each = |read: fn(&Pool) -> f64| {
            Door::ALL.into_iter().flat_map(move |door| {
                let load = self.load.doors.at(door);
                let limits = [
                    ("connections", &load.connections, door.takes_tokens()),
                    ("requests", &load.requests, door.takes_tokens()),
                    ("body_bytes", &load.body_bytes, door != Door::Monitor),
                    ("reply_bytes", &load.reply_bytes, door.takes_tokens()),
                ];
                let limits = limits.into_iter().filter(|(.., applies)| *applies);
                limits.map(move |(limit, pool, _)| {
                    ([("door", door.word()), ("limit", limit)], read(pool))
                })
            })
        };
        let (used, refused) = (
            each(|pool| pool.used.load(Relaxed) as f64),
            each(|pool| pool.refused.load(Relaxed) as f64),
        );
        page.many(Gauge, "load", "How much of each limit is in use.", used)?;
        page.many(Gauge, "load_max", "The limits.", each(|pool| pool.max as f64))?;
        page.many(Counter, "load_refusals", "Requests that a limit turned away.", refused)?;
        let dropped = [("crowded_out", &self.load.crowded_out), ("too_slow", &*self.load.too_slow)]
            .map(|(cause, count)| ([("cause", cause)], count.load(Relaxed) as f64));
        page.many(
            Counter,
            "connections_dropped",
            "Connections that were slow or gave way.",
            dropped,
        )
    }

    fn doors(&self) -> impl Iterator<Item = (&'static str, &DoorLoad)> {
        Door::ALL.into_iter().map(|door| (door.word(), self.load.doors.at(door)))
    }
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (page, version) = (&mut Page(encoder), [("version", env!("CARGO_PKG_VERSION"))]);
        page.many(Gauge, "build_info", "The version that is running.", [(version, 1.0)])?;
        self.of_ledger(page)?;
        self.of_sequencer(page)?;
        self.of_answers(page)?;
        self.of_limits(page)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Metrics")
    }
}

impl Page<'_> {
    fn one(&mut self, kind: MetricType, name: &str, help: &str, value: f64) -> fmt::Result {
        let name = format!("lychgate_{name}");
        sample(self.0.encode_descriptor(&name, help, None, kind)?, kind, value)
    }

    fn many(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, f64)>,
    ) -> fmt::Result {
        let name = format!("lychgate_{name}");
        let mut family = self.0.encode_descriptor(&name, help, None, kind)?;
        series
            .into_iter()
            .try_for_each(|(labels, value)| sample(family.encode_family(&labels)?, kind, value))
    }
}

fn sample(mut series: MetricEncoder, kind: MetricType, value: f64) -> fmt::Result {
    match kind {
        Counter => series.encode_counter::<NoLabelSet, _, f64>(&value, None),
        _ => series.encode_gauge(&value),
    }
}

/// The pairs of the decision table. They are shown from zero, so that a first one is an increase.
fn goes_with(verdict: Verdict, reason: Reason) -> bool {
    let holds = matches!(reason, Reason::BearerUnknown | Reason::Refused | Reason::NeedsApproval);
    match verdict {
        Verdict::Allow => matches!(reason, Reason::Policy | Reason::Approved),
        Verdict::Hold => holds,
        Verdict::Deny => !holds && reason != Reason::Approved,
    }
}
