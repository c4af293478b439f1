//! `lychgate schema`. The schemas are the files under `docs/`, which `tests` holds to the types.

#[cfg(test)]
mod tests;

#[derive(clap::Args)]
pub struct Schema {
    /// Which file's schema to print
    #[arg(default_value = "config")]
    file: File,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    /// lychgate.toml
    Config,
    /// claims.toml
    Claims,
}

impl Schema {
    pub fn run(self) -> crate::fail::Result {
        out!("{}", self.file.schema().trim_end());
        Ok(())
    }
}

impl File {
    fn schema(self) -> &'static str {
        match self {
            Self::Config => include_str!("../../../docs/lychgate.schema.json"),
            Self::Claims => include_str!("../../../docs/claims.schema.json"),
        }
    }
}
