//! `lychgate proxy`.

use std::path::PathBuf;

use lychgate_surfaces::http::Authority;

use crate::fail::{Result, at, fail};
use crate::project::CONFIG;

#[derive(clap::Subcommand)]
pub enum Proxy {
    /// Make an authority for `serve --proxy-authority` unless the file exists, and print its certificate
    Authority {
        /// It holds a private key
        file: PathBuf,
    },
}

impl Proxy {
    pub fn run(self) -> Result {
        let Self::Authority { file } = self;
        let file = std::path::absolute(&file).map_err(at(&file))?;
        let folder = file.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok());
        let mut above = folder.iter().flat_map(|folder| folder.ancestors());
        if let Some(project) = above.find(|folder| folder.join(CONFIG).exists()) {
            let error = format!("agents that work in {} could read its key", project.display());
            return Err(fail("usage", error, "name a file outside the project"));
        }
        out!("{}", Authority::open(&file)?.certificate().trim_end());
        Ok(())
    }
}
