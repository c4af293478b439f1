//! One span for each request. It holds words of the gate's own choosing, and nothing that the
//! caller wrote but the ids in `traceparent`.

use std::sync::{Arc, OnceLock};

use axum::http::{Extensions, HeaderMap, Request, StatusCode};
use lychgate_core::{Id, Reason, Verdict};
use lychgate_gate::Reply;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span as _, SpanKind, Status, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;

use crate::Door;

const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS"];
const TRACEPARENT: &str = "traceparent";

/// It ends when it is dropped.
pub struct Span {
    span: opentelemetry_sdk::trace::Span,
    decided: Decided,
}

#[derive(Clone, Default)]
struct Decided(Arc<OnceLock<(Id, Verdict, Reason)>>);

/// Leaves out `tracestate`, which would carry an agent's text past the gate.
struct Parent<'a>(&'a HeaderMap);

impl Span {
    pub fn start<B>(
        tracer: &SdkTracer,
        request: &mut Request<B>,
        door: Door,
        route: Option<&'static str>,
    ) -> Box<Self> {
        let method = METHODS.into_iter().find(|known| request.method() == *known);
        let verb = method.unwrap_or("HTTP");
        let name = route.map_or_else(|| verb.into(), |route| format!("{verb} {route}"));
        let facts = [
            Some(KeyValue::new("http.request.method", method.unwrap_or("_OTHER"))),
            route.map(|route| KeyValue::new("http.route", route)),
            Some(KeyValue::new("lychgate.door", door.word())),
        ];
        let parent = TraceContextPropagator::new()
            .extract_with_context(&Context::new(), &Parent(request.headers()));
        let span = tracer
            .span_builder(name)
            .with_kind(SpanKind::Server)
            .with_attributes(facts.into_iter().flatten())
            .start_with_context(tracer, &parent);
        let decided = Decided::default();
        request.extensions_mut().insert(decided.clone());
        Box::new(Self { span, decided })
    }

    pub fn answered(&mut self, status: StatusCode) {
        let code = i64::from(status.as_u16());
        self.span.set_attribute(KeyValue::new("http.response.status_code", code));
        if status.is_server_error() {
            self.span.set_status(Status::error(""));
        }
        if let Some((id, verdict, reason)) = self.decided.0.get() {
            self.span.set_attributes([
                KeyValue::new("lychgate.decision", i64::try_from(*id).unwrap_or(i64::MAX)),
                KeyValue::new("lychgate.verdict", verdict.word()),
                KeyValue::new("lychgate.reason", reason.word()),
            ]);
        }
    }
}

/// Ties a request's span, if it has one, to the ledger.
pub fn note_decision(request: &Extensions, reply: &Reply) {
    if let Some(Decided(decided)) = request.get() {
        decided.get_or_init(|| (reply.decision, reply.verdict, reply.reason));
    }
}

impl Extractor for Parent<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).filter(|_| key == TRACEPARENT)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        vec![TRACEPARENT]
    }
}
