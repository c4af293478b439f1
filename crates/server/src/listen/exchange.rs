//! One request: it is let in or answered 429, and then counted.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::{HeaderValue, Request, Response, header};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use tokio::runtime::Handle;
use tower_service::Service;

use super::Seat;
use super::body::{Received, Sent, Underway};
use crate::Door;
use crate::http::{self, Failure};
use crate::trace::Span;

/// One of a door's requests in flight, with the bytes of its body.
struct Turn<'a> {
    seat: &'a Arc<Seat>,
    door: Door,
    is_answered: bool,
}

pub async fn answer(
    seat: Arc<Seat>,
    mut request: Request<Incoming>,
) -> Result<Response<Sent>, Infallible> {
    let (hall, began, underway) = (&seat.hall, Instant::now(), Underway::new(seat.clone()));
    let (door, route) = Door::of(request.uri().path(), &hall.doors);
    let tracer = hall.tracer.as_ref().filter(|_| door != Door::Monitor);
    let span = tracer.map(|tracer| Span::start(tracer, &mut request, door, route));
    let response = if let Some(mut turn) = Turn::take(&seat, door) {
        let request = request.map(|body| Received::new(body, seat.clone(), Some(door)));
        let response = hall.router.clone().call(request).await?;
        turn.is_answered = true;
        response
    } else {
        Box::pin(turn_away(&seat, request.into_body())).await
    };
    seat.load(door).answered(response.status(), began.elapsed());
    if let Some(mut span) = span {
        span.answered(response.status());
    }
    Ok(response.map(|body| Sent::new(body, underway)))
}

async fn turn_away(seat: &Arc<Seat>, body: Incoming) -> Response<Body> {
    http::discard(Body::new(Received::new(body, seat.clone(), None))).await;
    let mut response = Failure::busy().into_response();
    if !seat.is_seated() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

impl<'a> Turn<'a> {
    fn take(seat: &'a Arc<Seat>, door: Door) -> Option<Self> {
        let has_room = seat.sit(door) && seat.load(door).requests.take(1);
        has_room.then(|| Self { seat, door, is_answered: false })
    }

    fn give_back(seat: &Seat, door: Door) {
        seat.release_bytes(door);
        seat.load(door).requests.give_back(1);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.is_answered {
            return Self::give_back(self.seat, self.door);
        }
        // Its client has left, but its job may still be in the sequencer's first lane, which has
        // no bound but this one.
        let (seat, door) = (self.seat.clone(), self.door);
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move {
                (seat.hall.settle)().await;
                Turn::give_back(&seat, door);
            });
        }
    }
}
