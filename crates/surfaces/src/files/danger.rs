//! Which changed files make other programs run code. The gate only says so; policy decides.

use std::io;
use std::path::{Path, PathBuf};

use lychgate_sandbox::GitConfig;

use super::repository::{Part, config, top, unborrowed};
use super::side::Form;
use super::store::{Change, Packs};
use super::survey::Trees;

/// These count at the workspace's top only. Each stands for all that is under it.
const AT_TOP: [(&str, &[&str]); 2] = [
    ("Lychgate's config or policy", &["lychgate.toml", "policy"]),
    (
        "a CI workflow",
        &[
            ".github/workflows",
            ".github/actions",
            ".forgejo/workflows",
            ".gitea/workflows",
            ".gitlab-ci.yml",
            ".gitlab/ci",
            ".circleci",
            ".buildkite",
            ".travis.yml",
            ".drone.yml",
            ".woodpecker",
            ".woodpecker.yml",
            "Jenkinsfile",
            "azure-pipelines.yml",
            ".azure-pipelines",
            "bitbucket-pipelines.yml",
            "appveyor.yml",
            ".appveyor.yml",
            "cloudbuild.yaml",
        ],
    ),
];

/// These count in any folder, since any can be opened as a project.
const ANYWHERE: [(&str, &[&str]); 3] = [
    (
        HOOK,
        &[
            ".husky",
            ".githooks",
            ".pre-commit-config.yaml",
            "lefthook.yml",
            ".lefthook.yml",
            ".lefthook",
        ],
    ),
    (
        "an editor's or shell's settings",
        &[
            ".vscode/tasks.json",
            ".vscode/launch.json",
            ".vscode/settings.json",
            ".vscode/mcp.json",
            ".idea",
            ".zed",
            ".helix",
            ".devcontainer",
            ".devcontainer.json",
            ".exrc",
            ".nvimrc",
            ".nvim.lua",
            ".lvimrc",
            ".dir-locals.el",
            ".envrc",
            "mise.toml",
            ".mise.toml",
        ],
    ),
    (
        "an agent's settings",
        &[
            ".mcp.json",
            ".claude",
            ".codex",
            ".cursor",
            ".gemini",
            ".windsurf",
            ".continue",
            ".roo",
            ".kiro",
            ".amazonq",
            ".opencode",
            "opencode.json",
            ".aider.conf.yml",
        ],
    ),
];

const HOOK: &str = "a git hook";
const CONFIG: &str = "git's config";
pub const REPOSITORY: &str = "a git repository";

/// Keys that git writes in ordinary work, and by which it runs nothing.
const INERT: [(&str, &[&str]); 8] = [
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "logallrefupdates",
            "ignorecase",
            "symlinks",
            "precomposeunicode",
            "autocrlf",
            "eol",
            "sparsecheckout",
            "sparsecheckoutcone",
        ],
    ),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig", "relativeworktrees"]),
    ("branch", &["merge", "rebase", "description", "vscode-merge-base", "gh-merge-base"]),
    ("submodule", &["active", "branch"]),
    ("user", &["name", "email"]),
    ("pull", &["rebase", "ff"]),
    ("init", &["defaultbranch"]),
    ("lfs", &["repositoryformatversion"]),
];

pub struct Danger<'a> {
    trees: &'a Trees,
    /// Where the real workspace's links, includes and `core.hooksPath` lead.
    reached: Vec<PathBuf>,
}

impl<'a> Danger<'a> {
    /// `protected` has the other files that the gate itself reads.
    pub fn new(trees: &'a Trees, protected: &[PathBuf]) -> io::Result<Self> {
        let named =
            AT_TOP.iter().chain(&ANYWHERE).flat_map(|(_, names)| names.iter().map(PathBuf::from));
        let named = Vec::from_iter(named);
        let reached =
            lychgate_sandbox::guarded_paths(&trees.place.workspace, &[&named, protected].concat())
                .map_err(io::Error::other)?;
        let reached = reached
            .iter()
            .filter_map(|path| trees.place.relative(path))
            .filter(|path| !named.contains(path) && !trees.sides.real.is_outside_repository(path));
        Ok(Self { trees, reached: reached.collect() })
    }

    pub fn of(&self, change: &Change, packs: &mut Packs<'_>) -> io::Result<Option<&'static str>> {
        if change.is_of_folder() {
            return Ok(None);
        }
        let is_link = change.new.is_some_and(|kept| kept.version.form == Form::Link);
        let verdict = match top(&change.path) {
            Some(_) if is_link => Verdict::Runs(REPOSITORY),
            Some(_) => self.in_git(change, packs)?,
            None => self.in_work(change, is_link, packs)?,
        };
        Ok(match verdict {
            Verdict::Runs(what) => Some(what),
            Verdict::Inert => None,
            Verdict::Unknown => {
                let is_reached = |reached: &PathBuf| {
                    change.path.starts_with(reached)
                        || (is_link && reached.starts_with(&change.path))
                };
                self.reached
                    .iter()
                    .any(is_reached)
                    .then_some("a file that hooks or settings lead to")
            }
        })
    }

    fn in_work(
        &self,
        change: &Change,
        is_link: bool,
        packs: &mut Packs<'_>,
    ) -> io::Result<Verdict> {
        let path = &change.path;
        let named = |table: &[(&'static str, &[&str])], rest: &Path| {
            // A link can stand in for any folder on the way.
            let fits = |name: &&str| {
                starts_with(rest, name.as_ref()) || (is_link && starts_with(name.as_ref(), rest))
            };
            table.iter().find(|(_, names)| names.iter().any(fits)).map(|(what, _)| *what)
        };
        let mut found = named(&AT_TOP, path);
        for above in path.ancestors().skip(1) {
            let rest = path.strip_prefix(above).unwrap_or(path);
            let is_package =
                || above.iter().any(|name| name == "node_modules" || name == "site-packages");
            // A linked worktree repeats what the workspace has already.
            let is_repeat = || {
                let own = self.trees.base.get(rest).map(|node| node.version);
                rest != path && !is_link && (change.new.is_none() || own == change.versions().1)
            };
            found = found.or_else(|| {
                named(&ANYWHERE, rest).filter(|_| {
                    !(rest.starts_with(".claude/worktrees") && rest.iter().count() > 3
                        || is_package()
                        || is_repeat())
                })
            });
            // Git takes any folder with a `HEAD` for a repository.
            let is_gits = ["config", "config.worktree", "commondir", "hooks"]
                .iter()
                .any(|name| starts_with(rest, name.as_ref()));
            found = found
                .or((is_gits && self.trees.sides.real.exists(&above.join("HEAD")))
                    .then_some(CONFIG));
        }
        if path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("code-workspace"))
        {
            found = found.or(Some("an editor's or shell's settings"));
        }
        if let Some(new) = change
            .new
            .filter(|_| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("HEAD")))
        {
            let text = packs.read(&new)?;
            let is_id = text.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit));
            found = found.or((is_link || is_id || text.starts_with(b"ref:")).then_some(REPOSITORY));
        }
        Ok(found.map_or(Verdict::Unknown, Verdict::Runs))
    }

    fn in_git(&self, change: &Change, packs: &mut Packs<'_>) -> io::Result<Verdict> {
        let (path, place, part) = (&change.path, &self.trees.place, Part::of(&change.path));
        let folder = place.absolute(path.parent().unwrap_or(path));
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let is_hook = path.iter().any(|name| name.eq_ignore_ascii_case("hooks"));
        let inert_if = |is_inert, what| if is_inert { Verdict::Inert } else { Verdict::Runs(what) };
        let Some(new) = change.new else {
            let is_own = self.trees.base.get(path).is_some_and(|node| node.made_in.is_some());
            return Ok(match part {
                Part::Config | Part::Work => inert_if(is_own, REPOSITORY),
                Part::Other if is_hook => inert_if(name.ends_with(".sample"), HOOK),
                Part::Other if name == "gitdir" || name == "commondir" => {
                    inert_if(is_own, REPOSITORY)
                }
                _ => Verdict::Unknown,
            });
        };
        let in_git = |from: &Path, named: &[u8], is_right: fn(&Path) -> bool| {
            place.resolve(from, named).is_some_and(|to| top(&to).is_some() && is_right(&to))
        };
        Ok(match (part, name.as_str()) {
            (Part::Config, _) => {
                let old = change.old.map(|old| packs.read(&old)).transpose()?;
                inert_if(self.is_inert_config(&folder, old.as_deref(), &packs.read(&new)?), CONFIG)
            }
            (Part::Work, _) => {
                let is_inner = |to: &Path| {
                    top(to).is_some_and(|top| {
                        ["modules", "worktrees"].iter().any(|name| to.starts_with(top.join(name)))
                    })
                };
                let text = packs.read(&new)?;
                let from = place.workspace.join(path.parent().unwrap_or(path));
                inert_if(
                    text.strip_prefix(b"gitdir: ")
                        .is_some_and(|named| in_git(&from, named, is_inner)),
                    REPOSITORY,
                )
            }
            (Part::Alternates, _) => {
                let (text, store) =
                    (unborrowed(&packs.read(&new)?), folder.parent().unwrap_or(&folder));
                let mut lines = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
                inert_if(
                    lines.all(|line| in_git(store, line, |to| Part::of(to) == Part::Store)),
                    REPOSITORY,
                )
            }
            (Part::Other, _) if is_hook => inert_if(name.ends_with(".sample"), HOOK),
            (_, "commondir") if !is_certain_ref(path) => {
                let is_linked = folder.parent().is_some_and(|above| above.ends_with("worktrees"));
                inert_if(is_linked && packs.read(&new)?.trim_ascii_end() == b"../..", REPOSITORY)
            }
            (Part::Other, "gitdir") => Verdict::Inert,
            (Part::Other, "git-rebase-todo") => {
                let text = packs.read(&new)?;
                let mut words = text
                    .split(|byte| *byte == b'\n')
                    .filter_map(|line| line.trim_ascii().split(u8::is_ascii_whitespace).next());
                inert_if(!words.any(|word| word == b"exec" || word == b"x"), "a rebase's commands")
            }
            (Part::Other, "strategy") => {
                inert_if(!packs.read(&new)?.contains(&b'/'), "a rebase's commands")
            }
            _ => Verdict::Unknown,
        })
    }

    /// Whether every setting that could run something, or redirect a push, is as it was.
    fn is_inert_config(&self, folder: &Path, old: Option<&[u8]>, new: &[u8]) -> bool {
        // Escapes and odd bytes are where our reading could differ from git's.
        let is_odd = |line: &&[u8]| {
            line.iter().any(|byte| *byte == b'\\' || (byte.is_ascii_control() && *byte != b'\t'))
        };
        let odd_lines = |text: &[u8]| {
            Vec::from_iter(text.split(|byte| *byte == b'\n').filter(is_odd).map(<[u8]>::to_vec))
        };
        let shown = old.map(|old| Part::Config.inward(old.into(), &self.trees.hidden));
        let (before, after) = (config(shown.as_deref().unwrap_or_default()), config(new));
        let is_remote = |name: &str| {
            name == "."
                || after.settings().any(|(section, inner, ..)| section == "remote" && inner == name)
        };
        let weighty = |config: &GitConfig| {
            let is_inert = |(section, _, key, value): &(String, String, String, String)| match (
                &**section, &**key,
            ) {
                ("core", "bare") => value == "false",
                ("core", "worktree") => self
                    .trees
                    .place
                    .resolve(folder, value.as_bytes())
                    .is_some_and(|to| top(&to).is_none()),
                ("branch", "remote") => is_remote(value),
                ("submodule", "url") => !value.contains("::") && !value.starts_with('-'),
                ("remote", "url" | "fetch" | "tagopt") => old.is_none() && !value.contains("::"),
                _ => INERT.iter().any(|(name, keys)| name == section && keys.contains(&&**key)),
            };
            Vec::from_iter(config.settings().filter(|setting| !is_inert(setting)))
        };
        odd_lines(new) == odd_lines(shown.as_deref().unwrap_or_default())
            && weighty(&before) == weighty(&after)
    }
}

enum Verdict {
    Runs(&'static str),
    Inert,
    /// Unless the real workspace's own settings lead to it.
    Unknown,
}

fn is_certain_ref(path: &Path) -> bool {
    top(path)
        .is_some_and(|top| ["refs", "logs"].iter().any(|name| path.starts_with(top.join(name))))
}

/// Case is ignored, as some file systems do.
fn starts_with(path: &Path, start: &Path) -> bool {
    let (path, start) = (path.as_os_str().as_encoded_bytes(), start.as_os_str().as_encoded_bytes());
    path.split_at_checked(start.len()).is_some_and(|(first, rest)| {
        first.eq_ignore_ascii_case(start) && matches!(rest, [] | [b'/', ..])
    })
}
