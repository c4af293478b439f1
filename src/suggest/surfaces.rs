//! TOML for a host or an operation that is not registered.

use lychgate_core::{Charter, Intent, Kind, Millis, is_name};

use super::calls::Call;
use super::{Sort, Trial, Workbench, is_token, quoted, refused};
use crate::fail::Result;
use crate::project::hosts::{host_of, is_address};
use crate::replay::lens::url_of;
use crate::show::json;

const DETOUR: &str = "it is not registered, and could be another name for what this run is refused \
                      or stopped from doing";

impl Workbench<'_> {
    /// Keeps the calls that are registered in the end. `is_stopped` says that a refusal or stasis
    /// covers some call of the run.
    pub(super) fn draft_surfaces(
        &mut self,
        calls: &mut Vec<Call>,
        is_stopped: bool,
        now: Millis,
    ) -> Result {
        let on_disk = self.rulebook.clone();
        calls.retain(|call| {
            let trial = Trial::new(call, &on_disk);
            let Some(intent) = trial.intent().filter(|_| !trial.is_registered()) else {
                return true;
            };
            let text =
                if is_stopped { Err(DETOUR.into()) } else { table(intent, &on_disk.charter) };
            let drafted = text.and_then(|text| self.register(call, text, now));
            self.goes_on(call, |_| drafted.err())
        });
        self.rulebook = self.compile(&[])?;
        Ok(())
    }

    fn register(
        &mut self,
        call: &Call,
        text: String,
        now: Millis,
    ) -> std::result::Result<(), String> {
        let is_drafted = self.drafts.iter().any(|draft| draft.text == text);
        let more = Vec::from_iter((!is_drafted).then_some((Sort::Surface, text.as_str())));
        let unfit = |why: &str| format!("it is not registered, and a table for it {why}");
        let rulebook = self.compile(&more).map_err(|error| {
            unfit(&format!("cannot just be added: {}", quoted(&error.to_string())))
        })?;
        if !Trial::new(call, &rulebook).is_registered() {
            return Err(unfit("would not match it"));
        }
        if let Some(refusal) = self.refusal(call, &rulebook, now) {
            return Err(refused(&format!(" (record {refusal})")));
        }
        self.add(Sort::Surface, text, call.id);
        Ok(())
    }
}

/// `Err` says why there is none to draft.
fn table(intent: &Intent, charter: &Charter) -> std::result::Result<String, String> {
    let (target, operation) = (intent.target(), intent.operation());
    if let Some(url) = url_of(intent).filter(|_| target.is_empty()) {
        let site = host_of(url).ok_or("its URL names no host that could be registered")?;
        if is_address(&site) {
            let host = quoted(&site.host);
            return Err(format!(
                "{host} is an address, not a public host's name: if you mean it, register it yourself"
            ));
        }
        let (name, url) = (key(&site.host), json(&site.to_string()));
        return Ok(format!("[http.{name}]\nurl = {url}\ngraphql = []\n"));
    }
    let unknown = format!("{} has no operation {}", quoted(target), quoted(operation));
    let kind = charter.targets.get(target).map(|known| known.endpoint.kind());
    match kind.unwrap_or(Kind::Adapter) {
        _ if target.is_empty() => Err(format!("no target offers {}", quoted(operation))),
        _ if !is_name(target) || operation.is_empty() || !is_token(operation) => {
            Err(format!("{unknown}, and those are not names to register"))
        }
        // The gate cannot know what it does, so it has the highest harm.
        kind @ (Kind::Adapter | Kind::Http | Kind::Model) => Ok(format!(
            "[{kind}.{}.operations.{}]\nharm = \"irreversible\"\n",
            key(target),
            key(operation)
        )),
        Kind::Mcp => Err(format!(
            "{unknown} among its pinned tools: see its `exclude`, and `lychgate ratify`"
        )),
        Kind::Memory | Kind::Sandbox | Kind::Files | Kind::Git | Kind::Command | Kind::Speech => {
            Err(format!("{unknown}, and a call does not show what one would do"))
        }
    }
}

fn key(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_bare { name.into() } else { json(&name) }
}
