//! From a proposal to a pull request, however far an earlier try got.
//!
//! Only two requests change what anyone sees: creating the branch, and opening the pull request.
//! A change is recognised by its parent and tree, which no one can claim falsely, and not by a mark.

use lychgate_core::Outcome;
use serde_json::{Value, json};

use super::api::Fault;
use super::intent::{Proposal, Sha};
use super::repository::{Pull, Repository, State};

pub struct Attempt<'a> {
    repository: &'a Repository<'a>,
    proposal: &'a Proposal,
    /// The order's precondition.
    judged: Option<State>,
    /// The tree that the changes give, once it has been made.
    tree: Option<Sha>,
    /// Whether it is known that no one, under this lease or an earlier one, has begun on the order.
    is_untouched: bool,
    /// Whether an earlier lease may have made a branch or pull request that has since been changed.
    is_repeat: bool,
    /// Whether a visible write under this lease may have been carried out.
    has_written: bool,
}

impl<'a> Attempt<'a> {
    pub fn new(
        repository: &'a Repository,
        proposal: &'a Proposal,
        judged: Option<State>,
        is_repeat: bool,
    ) -> Self {
        Self {
            repository,
            proposal,
            judged,
            is_repeat,
            tree: None,
            is_untouched: false,
            has_written: false,
        }
    }

    /// Whether `failed` would be true after this fault.
    pub fn is_clean(&self, fault: &Fault) -> bool {
        !self.has_written
            && (self.is_untouched || (!self.is_repeat && matches!(fault, Fault::Unfit(_))))
    }

    pub fn run(&mut self) -> Result<(Outcome, Value), Fault> {
        let (repository, Proposal { branch, base, .. }) = (self.repository, self.proposal);
        self.is_untouched = false;
        // This comes before the precondition, since merging the pull request moves the base.
        for pull in repository.pulls(branch, base)? {
            if let Some(commit) = self.find_change(&pull.head.sha)? {
                return Ok(self.result(&pull, &commit));
            }
        }
        let commit = match repository.branch(branch)? {
            Some(head) => self.adopt_branch(head)?,
            None => self.create_branch()?,
        };
        let pull = self.write(|| repository.create_pull(self.proposal))?;
        Ok(self.result(&pull, &commit))
    }

    fn create_branch(&mut self) -> Result<Sha, Fault> {
        let (repository, proposal) = (self.repository, self.proposal);
        self.is_untouched = true;
        self.require_base(&repository.head(&proposal.base)?)?;
        let commit = repository.create_commit(proposal, &self.tree()?)?;
        // Uploading takes time, and GitHub has no write that is conditional on another branch.
        self.require_base(&repository.head(&proposal.base)?)?;
        self.write(|| repository.create_branch(&proposal.branch, &commit))?;
        Ok(commit)
    }

    /// A try that made the branch had passed the precondition, and is finished even if the base has
    /// moved since: it is too late for `failed`.
    fn adopt_branch(&mut self, head: Sha) -> Result<Sha, Fault> {
        let Proposal { branch, base, .. } = self.proposal;
        let found = self.find_change(&head)?;
        self.is_untouched = found.is_none() && !self.is_repeat;
        if found.as_ref() != Some(&head) {
            return Err(Fault::Conflict(format!(
                "the branch `{branch}` exists, with other content"
            )));
        }
        match &self.judged {
            Some(judged) => {
                self.is_untouched = judged.head != self.proposal.base_commit;
                self.require_base(&judged.head)?;
            }
            None => self.require_base(&self.repository.head(base)?)?,
        }
        Ok(head)
    }

    /// Were the base commit any other, the pull request could carry commits that no one judged.
    fn require_base(&self, head: &Sha) -> Result<(), Fault> {
        let Proposal { base, base_commit, .. } = self.proposal;
        let judged = self.judged.as_ref().map(|judged| &judged.head);
        match judged.into_iter().chain([base_commit]).find(|expected| *expected != head) {
            Some(expected) => Err(Fault::Conflict(format!(
                "`{base}` is at {head}, not {expected}: read its state again"
            ))),
            None => Ok(()),
        }
    }

    /// The commit in the history of `head` that makes exactly this change.
    fn find_change(&mut self, head: &Sha) -> Result<Option<Sha>, Fault> {
        for child in self.repository.children(&self.proposal.base_commit, head)? {
            if child.commit.tree.sha == self.tree()? {
                return Ok(Some(child.sha));
            }
        }
        Ok(None)
    }

    fn tree(&mut self) -> Result<Sha, Fault> {
        if let Some(tree) = &self.tree {
            return Ok(tree.clone());
        }
        let (proposal, paths) = (self.proposal, self.proposal.paths());
        let snapshot = self.repository.snapshot(&proposal.base_commit, &paths)?;
        let State { head, blobs } = snapshot.state(&paths);
        if let Some(judged) = self.judged.as_ref().filter(|judged| judged.head == head)
            && let Some(path) = blobs.keys().find(|path| judged.blobs.get(path) != blobs.get(path))
        {
            return Err(Fault::Unfit(format!("`{path}` is not as the gate saw it")));
        }
        let tree = self.repository.create_tree(&snapshot, &proposal.changes)?;
        Ok(self.tree.insert(tree).clone())
    }

    /// Makes one of the two visible writes.
    fn write<T>(&mut self, request: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        let answer = request();
        self.has_written |= matches!(answer, Ok(_) | Err(Fault::Doubt(_)));
        match answer {
            // Another worker got there first, perhaps with the same change, so look again.
            Err(Fault::Refused(422, why)) if why.contains("already exists") => {
                self.is_untouched = false;
                Err(Fault::Doubt(why))
            }
            answer => answer,
        }
    }

    fn result(&self, pull: &Pull, commit: &Sha) -> (Outcome, Value) {
        let Pull { number, html_url, state, .. } = pull;
        let outcome = if self.has_written { Outcome::Done } else { Outcome::NoEffect };
        (outcome, json!({ "number": number, "url": html_url, "state": state, "commit": commit }))
    }
}
