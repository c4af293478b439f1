//! A step that failed, in a form that can cross from the init to the gate.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use super::remedy;
use crate::{Layer, SandboxError};

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub layer: Layer,
    /// Completes "cannot …".
    pub step: String,
    pub cause: String,
    pub errno: Option<i32>,
}

impl From<Failure> for SandboxError {
    fn from(failure: Failure) -> Self {
        let fix = remedy::advice(&failure);
        Self::Layer { layer: failure.layer, step: failure.step, cause: failure.cause, fix }
    }
}

/// Names the step that a result belongs to.
pub trait During<T> {
    fn during(self, layer: Layer, step: impl Display) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, layer: Layer, step: impl Display) -> Result<T, Failure> {
        self.map_err(|error| {
            let error = error.into();
            let (step, errno) = (step.to_string(), error.raw_os_error());
            Failure { layer, step, cause: describe(&error), errno }
        })
    }
}

/// The system's words for an error, in lower case and without its number.
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    match text.split_once(" (os error") {
        Some((words, _)) => words.to_lowercase(),
        None => text,
    }
}
