//! Where a ledger is kept. A store holds bytes and takes turns; it knows nothing of what they mean.

mod sqlite;
mod turnstile;

use std::ops::Range;

pub use sqlite::Sqlite;
pub use turnstile::between_turns;

/// One record and what is kept beside it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub id: u64,
    pub record: Vec<u8>,
    /// `None` if it never had one, if it was erased, or if payloads were not asked for.
    pub payload: Option<Vec<u8>>,
    /// The hashes of the Merkle subtrees that end with this record, from height 1 upwards.
    pub nodes: Vec<u8>,
    /// On the last row of each commit.
    pub checkpoint: Option<String>,
    /// The earlier record that this one follows up.
    pub about: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payloads {
    With,
    Without,
}

/// Writing methods are called between `lock` and `commit`, and count only once that succeeds.
pub trait Store: Send {
    /// Waits its turn to be the ledger's only writer.
    fn lock(&mut self) -> Result<(), StoreError>;
    /// Makes the writes durable. After an error they may or may not have landed.
    fn commit(&mut self) -> Result<(), StoreError>;
    /// Ends the turn, and discards any write that was not committed.
    fn unlock(&mut self);

    fn append(&mut self, rows: &[Row]) -> Result<(), StoreError>;
    /// Points a look-up key at a record, in place of any earlier one.
    fn set_key(&mut self, key: &[u8], id: u64) -> Result<(), StoreError>;
    /// Notes that record `id` is an order for `target`.
    fn add_order(&mut self, target: &str, id: u64, expires_at: u64) -> Result<(), StoreError>;
    /// Keeps a named value that is not part of the ledger, such as a snapshot.
    fn set_value(&mut self, name: &str, value: &[u8]) -> Result<(), StoreError>;
    fn erase_payload(&mut self, id: u64) -> Result<(), StoreError>;

    /// One more than the last id.
    fn size(&mut self) -> Result<u64, StoreError>;
    /// The first rows in the range, in order: at least one if any exists, and a few megabytes at most.
    fn page(&mut self, ids: Range<u64>, payloads: Payloads) -> Result<Vec<Row>, StoreError>;
    /// The ids of the records that are about `id`, in order.
    fn following(&mut self, id: u64) -> Result<Vec<u64>, StoreError>;
    /// The ids in the range that any record is about, in order.
    fn followed(&mut self, ids: Range<u64>) -> Result<Vec<u64>, StoreError>;
    /// The first `max` of a target's orders after id `after` that expire later than `time`.
    fn orders(
        &mut self,
        target: &str,
        after: u64,
        time: u64,
        max: usize,
    ) -> Result<Vec<u64>, StoreError>;
    /// Where each key that starts with `prefix` points, in order of id.
    fn keyed(&mut self, prefix: &[u8]) -> Result<Vec<u64>, StoreError>;
    fn value(&mut self, name: &str) -> Result<Option<Vec<u8>>, StoreError>;

    /// Whether there is space beyond what is reserved for people's acts.
    fn has_room(&mut self) -> Result<bool, StoreError>;
    /// Removes erased payloads from the store's own logs. `false` if a reader kept it from finishing.
    fn scrub(&mut self) -> Result<bool, StoreError>;
    /// Another connection to the same ledger.
    fn connect(&self) -> Result<Box<dyn Store>, StoreError>;
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum StoreError {
    #[error("the ledger cannot be read or written: {0}")]
    #[diagnostic(
        code("ledger-unavailable"),
        help("check the disk and the permissions of $LYCHGATE_HOME")
    )]
    Unavailable(String),
    #[error("the ledger's database is damaged: {0}")]
    #[diagnostic(code("ledger-damaged"), help("keep a copy of it, then restore a backup"))]
    Damaged(String),
    #[error("the ledger's database has layout {0}, which this version cannot read")]
    #[diagnostic(code("ledger-layout"), help("upgrade lychgate"))]
    Layout(u32),
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
