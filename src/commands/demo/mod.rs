//! `lychgate demo`: the real gate, ledger and verifier, in a temporary folder.

mod server;

use std::sync::Arc;
use std::time::Duration;

use lychgate_core::{Act, Approval, Charter, Digest, Intent, Reason, Rulebook, Verdict};
use lychgate_gate::{Caller, LOCAL_AGENT, NewRun, Reply, Wait};
use lychgate_surfaces::Surfaces;
use lychgate_verify::{Finding, Request, verify};
use serde_json::json;

use super::approve::Item;
use super::init::found;
use crate::desk::Desk;
use crate::fail::{Result, fail, system};
use crate::home::Home;
use crate::project::config::Config;
use crate::project::pins::read_all;
use crate::project::{PolicyFiles, Project};
use crate::show;
use crate::signing::Signing;

const POLICY: &str = include_str!("desk.rego");

#[derive(clap::Args)]
pub struct Demo {
    /// Be the demo's MCP server
    #[arg(long, hide = true)]
    billing_server: bool,
}

impl Demo {
    pub async fn run(self) -> Result {
        if self.billing_server {
            return server::serve();
        }
        let scratch = tempfile::tempdir().map_err(system)?;
        let (home, project) =
            (Home(scratch.path().join("home")), Project { folder: scratch.path().into() });
        let ledger = home.new_ledger(None)?;
        found(&home, &ledger, "founder", None, charter(&project).await?, true).await?;
        let desk = Desk::here(&home, ledger.clone(), None).await?;
        let enclosure = super::run::enclosure(&home, &project, &ledger, desk.require_local()?.0)?;
        let surfaces = Surfaces::new(enclosure.into(), project.launcher(None)?);
        let agent = surfaces.gate.open_local_run(LOCAL_AGENT, NewRun::default(), None).await?;

        out!("An agent reaches a billing server only through the gate, under this policy:\n");
        POLICY.lines().skip(4).filter(|line| !line.is_empty()).for_each(|line| out!("  {line}"));
        out!("");
        refund(&surfaces, &agent, 1_200, Verdict::Allow).await?;
        refund(&surfaces, &agent, 90_000, Verdict::Deny).await?;
        let held = refund(&surfaces, &agent, 7_500, Verdict::Hold).await?;
        let approval = Approval {
            hold: Item::find(&desk, held.decision).await?.entry.link(),
            witnessing: None,
            grant: None,
        };
        Signing { yes: true, ..Signing::default() }.enact(&desk, Act::Approve(approval)).await?;
        out!(
            "A person signs an approval of decision {}, and the agent tries again.",
            held.decision
        );
        refund(&surfaces, &agent, 7_500, Verdict::Allow).await?;
        surfaces.stop().await;
        let performed = project.read(server::REFUNDS)?.unwrap_or_default().lines().count();
        out!("The billing server performed {performed} refunds.");

        let mut export = Vec::new();
        ledger.archive()?.export((None, None), &[], &mut export)?;
        out!("\nA stranger checks the export, with nothing but its root:");
        check(&export, desk.identity.root, Finding::Supported)?;
        out!("\nSomeone edits the export to turn the denial into an allow:");
        let denial = format!(r#""verdict":"{}","reason":"{}""#, Verdict::Deny, Reason::Policy);
        let doctored =
            String::from_utf8_lossy(&export).replace(&denial, &denial.replace("deny", "allow"));
        check(doctored.as_bytes(), desk.identity.root, Finding::Defeated)
    }
}

async fn charter(project: &Project) -> Result<Arc<Charter>> {
    let program = show::json(&std::env::current_exe().map_err(system)?.to_string_lossy());
    let config = Config::parse(
        &project.folder,
        format!(
            "name = 'demo'\n[mcp.billing]\ncommand = [{program}, 'demo', '--billing-server']\n\
         [[budget]]\ntarget = 'billing'\nsum = 'amount_cents'\nmax = 100_000\nper = 'day'\n"
        ),
    )?;
    let read = read_all(&config.servers()?, &project.launcher(None)?).await;
    let pins = read.into_iter().map(|(name, tools)| Ok((name, tools?))).collect::<Result<_>>()?;
    let policy = PolicyFiles {
        modules: [("policy/desk.rego".into(), POLICY.into())].into(),
        data: Default::default(),
    };
    let charter = Arc::new(config.charter("founder", &pins, policy)?);
    Rulebook::new(charter.clone(), Default::default()).check()?;
    Ok(charter)
}

async fn refund(
    surfaces: &Surfaces,
    agent: &Caller,
    cents: u64,
    expected: Verdict,
) -> Result<Reply> {
    let intent = Intent::new(
        "billing",
        "refund",
        Some(json!({ "order": "o-17", "amount_cents": cents })),
        b"",
    );
    let reply = surfaces
        .call(agent, intent, Wait::For(Duration::ZERO), std::future::pending())
        .await?
        .reply;
    let (verdict, outcome) = (
        format!("{} ({})", reply.verdict, reply.reason),
        reply.outcome.map(|outcome| format!(", {outcome}")),
    );
    out!(
        "refund {cents:>5} cents  {verdict:<22} decision {}: {}{}",
        reply.decision,
        reply.rules.join(", "),
        outcome.unwrap_or_default()
    );
    expect(reply.verdict == expected).map(|()| reply)
}

fn check(export: &[u8], root: Digest, expected: Finding) -> Result {
    let report = verify(export, &Request::new(root)).map_err(system)?;
    super::verify::print(&report);
    expect(report.result == expected)
}

fn expect(as_told: bool) -> Result {
    if as_told {
        Ok(())
    } else {
        Err(fail("demo", "the gate did not do what the demo describes", "please report this"))
    }
}
