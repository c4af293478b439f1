//! A connection that is made again when it has ended, unless something was held by it.

use std::sync::Once;
use std::time::Duration;

use tokio_postgres::Row;

use super::session::{Fault, Query, Session};
use super::{Address, get, sql};
use crate::{LAYOUT, StoreError};

/// For an answer. It is longer than the wait for the lock.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Line {
    pub address: Address,
    session: Option<Session>,
    pub is_in_transaction: bool,
    pub has_post: bool,
    may_write: bool,
}

impl Line {
    pub fn new(address: Address) -> Self {
        Self { address, session: None, is_in_transaction: false, has_post: false, may_write: false }
    }

    pub fn create(address: &Address) -> Result<(), StoreError> {
        let script = format!("{} INSERT INTO lychgate_layout VALUES ({LAYOUT})", sql::TABLES);
        Ok(Session::open(address, PATIENCE)?.script(&script, PATIENCE)?)
    }

    /// The outer error is a failure to connect.
    pub fn run(
        &mut self,
        queries: &[Query<'_>],
    ) -> Result<Result<Vec<Vec<Row>>, Fault>, StoreError> {
        self.with(|session| session.run(queries, PATIENCE))
    }

    pub fn script(&mut self, sql: &str) -> Result<(), StoreError> {
        Ok(self.with(|session| session.script(sql, PATIENCE))??)
    }

    /// A role that may only read is of use to an auditor, but not to a gate.
    pub fn require_writer(&mut self) -> Result<(), StoreError> {
        if !self.may_write {
            // The next connection looks again.
            self.session = None;
            return Err(StoreError::Unreachable(
                "its role may not write to the `lychgate_` tables".into(),
            ));
        }
        Ok(())
    }

    /// Any fault ends the connection, and with it whatever was half done.
    fn with<T>(
        &mut self,
        work: impl Fn(&mut Session) -> Result<T, Fault>,
    ) -> Result<Result<T, Fault>, StoreError> {
        // INVARIANT: a turn never goes on over a new connection, which would not have the lock.
        let is_bound = self.is_in_transaction || self.has_post;
        if let Some(mut session) = self.session.take() {
            match work(&mut session) {
                Err(fault) if fault.is_cut() && !is_bound => {}
                done => return Ok(done.inspect(|_| self.session = Some(session))),
            }
        } else if is_bound {
            return Err(StoreError::Unreachable("the connection ended during its turn".into()));
        }
        let mut session = self.connect()?;
        Ok(work(&mut session).inspect(|_| self.session = Some(session)))
    }

    fn connect(&mut self) -> Result<Session, StoreError> {
        let mut session = Session::open(&self.address, PATIENCE)?;
        session.script(sql::SETTINGS, PATIENCE)?;
        let rows = session.run(&[(sql::LAYOUT, &[])], PATIENCE)?;
        let row = rows.iter().flatten().next().ok_or(StoreError::Empty)?;
        self.may_write = get(row, 2)?;
        if !get::<bool>(row, 1)? {
            // Some hosted servers say so and are durable by other means.
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!("PostgreSQL has `fsync` off, so a power cut may lose decisions")
            });
        }
        match get::<i32>(row, 0)?.cast_unsigned() {
            LAYOUT => Ok(session),
            other => Err(StoreError::Layout(other)),
        }
    }
}
