//! `lychgate completions`.

use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "To load them in every shell:
  bash  add `source <(lychgate completions bash)` to ~/.bashrc
  zsh   add `source <(lychgate completions zsh)` to ~/.zshrc, after compinit
  fish  lychgate completions fish > ~/.config/fish/completions/lychgate.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> crate::fail::Result {
        // The generator panics if it cannot write, as when a pipe is closed.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Cli::command(), "lychgate", &mut script);
        out!("{}", String::from_utf8_lossy(&script).trim_end());
        Ok(())
    }
}
