//! The ledger's mathematics: an RFC 9162 Merkle tree under C2SP signed checkpoints.
//!
//! Nothing here knows what a record says, and nothing reads a clock, a disk or randomness.

mod checkpoint;
mod digest;
mod tree;

pub use checkpoint::{Checkpoint, CheckpointError, GateKey, GateSigner};
pub use digest::{Digest, Hex, NotHex};
pub use tree::{Frontier, Node, inclusion_proof, leaf_hash, root_from_proof};
