//! One connection, used synchronously. A list of statements costs one round trip.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use super::{Address, words};
use crate::StoreError;

/// A statement, and the values of its parameters.
pub type Query<'a> = (&'static str, &'a [&'a (dyn ToSql + Sync)]);

pub struct Session {
    runtime: Option<Runtime>,
    client: Client,
    prepared: HashMap<&'static str, Statement>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{}", words(_0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("it did not answer in time")]
    Silent,
}

impl Session {
    pub fn open(address: &Address, patience: Duration) -> Result<Self, StoreError> {
        let tls = address.tls()?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let connected = wait(&runtime, patience, async {
            let (client, connection) = address.config.connect(tls).await?;
            tokio::spawn(connection);
            Ok(client)
        });
        match connected {
            Ok(client) => Ok(Self { runtime: Some(runtime), client, prepared: HashMap::new() }),
            Err(fault) => {
                runtime.shutdown_background();
                Err(StoreError::Unreachable(fault.to_string()))
            }
        }
    }

    /// Sends them all before it reads any answer.
    pub fn run(
        &mut self,
        queries: &[Query<'_>],
        patience: Duration,
    ) -> Result<Vec<Vec<Row>>, Fault> {
        let Self { runtime, client, prepared } = self;
        wait(runtime.as_ref().ok_or(Fault::Silent)?, patience, async {
            for (sql, _) in queries {
                if !prepared.contains_key(sql) {
                    prepared.insert(sql, client.prepare(sql).await?);
                }
            }
            let statements =
                queries.iter().filter_map(|(sql, values)| Some((prepared.get(sql)?, values)));
            // Each is sent when it is first polled, and they are first polled in order.
            let answers = Vec::from_iter(statements.map(|(sql, values)| client.query(sql, values)));
            try_join_all(answers).await
        })
    }

    /// Statements that are run once, and take no parameters.
    pub fn script(&mut self, sql: &str, patience: Duration) -> Result<(), Fault> {
        wait(self.runtime.as_ref().ok_or(Fault::Silent)?, patience, self.client.batch_execute(sql))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // This closes the socket, and so ends any transaction. A plain drop may not be made in a task.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Fault {
    pub fn is(&self, state: &SqlState) -> bool {
        matches!(self, Self::Postgres(error) if error.code() == Some(state))
    }

    /// Whether the connection ended, so that a new one may do better.
    pub fn is_cut(&self) -> bool {
        let Self::Postgres(error) = self else { return false };
        match error.as_db_error() {
            Some(error) => error.parsed_severity() != Some(tokio_postgres::error::Severity::Error),
            None => {
                error.is_closed()
                    || std::error::Error::source(error)
                        .is_some_and(|cause| cause.is::<std::io::Error>())
            }
        }
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        // These are no sign that other gates cannot write.
        let is_own = [
            SqlState::INSUFFICIENT_PRIVILEGE,
            SqlState::LOCK_NOT_AVAILABLE,
            SqlState::QUERY_CANCELED,
            SqlState::READ_ONLY_SQL_TRANSACTION,
        ];
        match fault {
            Fault::Silent => Self::Unreachable(fault.to_string()),
            _ if fault.is(&SqlState::INVALID_SCHEMA_NAME) => Self::Unreachable(
                "its `search_path` names no schema that exists and that the role may use".into(),
            ),
            _ if fault.is(&SqlState::UNDEFINED_TABLE) => Self::Empty,
            _ if fault.is(&SqlState::DATA_CORRUPTED) || fault.is(&SqlState::INDEX_CORRUPTED) => {
                Self::Damaged(fault.to_string())
            }
            _ if fault.is_cut() || is_own.iter().any(|state| fault.is(state)) => {
                Self::Unreachable(fault.to_string())
            }
            _ => Self::Unavailable(fault.to_string()),
        }
    }
}

fn wait<T: Send>(
    runtime: &Runtime,
    patience: Duration,
    work: impl Future<Output = Result<T, tokio_postgres::Error>> + Send,
) -> Result<T, Fault> {
    let run = || {
        let done = runtime.block_on(async { tokio::time::timeout(patience, work).await });
        Ok(done.map_err(|_| Fault::Silent)??)
    };
    // One runtime cannot be driven from within another. The sequencer's thread has none.
    match Handle::try_current() {
        Ok(_) => std::thread::scope(|scope| scope.spawn(run).join().unwrap_or(Err(Fault::Silent))),
        Err(_) => run(),
    }
}
