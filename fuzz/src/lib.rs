//! What must hold of each parser, on any input. Each `check` panics if it does not.
//!
//! `cargo xtask fuzz` searches for such an input, and `cargo test` tries the seeds. No check reads
//! a file, looks up a name, opens a socket or starts a process.

pub mod airlock;
pub mod claims;
pub mod export;
pub mod mcp;
pub mod places;
pub mod push;

mod json;
mod stream;

/// A check's program. Unless `cargo fuzz` builds it, it tries the files that it is given.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| {
            $crate::$name::check(input);
        });

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            for path in std::env::args_os().skip(1) {
                let is_accepted = $crate::$name::check(&std::fs::read(&path)?);
                println!(
                    "{}: {}",
                    path.display(),
                    if is_accepted { "accepted" } else { "refused" }
                );
            }
            Ok(())
        }
    };
}

/// What comes before the first `mark`, and what comes after it.
fn cut(input: &[u8], mark: u8) -> (&[u8], &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == mark);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    /// A seed that its parser turns away at once would leave the properties untried.
    fn try_seeds(target: &str, check: fn(&[u8]) -> bool) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target);
        let seeds = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        assert!(!seeds.is_empty());
        for path in seeds {
            let seed = std::fs::read(&path).unwrap();
            let is_bad = path.file_name().unwrap().to_str().unwrap().starts_with("refused");
            assert_eq!(check(&seed), !is_bad, "{}", path.display());
            check(&seed[..seed.len() / 2]);
        }
    }

    macro_rules! seeds_of {
        ($($target:ident),*) => {$(
            #[test]
            fn $target() {
                try_seeds(stringify!($target), crate::$target::check);
            }
        )*};
    }

    seeds_of!(airlock, claims, export, mcp, places, push);
}
