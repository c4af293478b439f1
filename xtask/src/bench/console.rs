//! The console's pages on a long ledger, as its founder and as a bearer of nothing in it.

use std::time::Instant;

use anyhow::{Context, Result};
use ureq::Agent;

use super::project::Project;
use super::table::Target::AtMost;
use super::table::{Row, Table};
use super::{Bench, milliseconds};
use crate::process::{Run, Running};

const FRUITLESS: &str = "/timeline?q=no+such+text";
const PAGES: [(&str, &str); 9] = [
    ("inbox", ""),
    ("timeline", "/timeline"),
    ("timeline, far back", "/timeline?before=5000&show=deny"),
    ("timeline, one run", "/timeline?run=2"),
    ("search that finds nothing", FRUITLESS),
    ("old decision", "/records/1000"),
    ("new decision", "/records/999000"),
    ("refusals", "/refusals"),
    ("overview", "/overview"),
];

struct Browser {
    agent: Agent,
    origin: String,
    cookie: String,
    _console: Running,
}

pub fn pages(bench: &Bench, project: &Project, table: &mut Table) -> Result<()> {
    project.command(&["key", "new", "bearer"]).read()?;
    let enrol =
        ["people", "add", "bearer", "--public-key", "bearer.pub", "--role", "bearer", "--yes"];
    project.command(&enrol).read()?;
    let (founder, bearer) =
        (Browser::open(project, &[])?, Browser::open(project, &["--key", "bearer"])?);
    let bearers = [("a bearer's timeline", "/timeline"), ("a bearer's refusals", "/refusals")];
    for (browser, (name, path)) in
        PAGES.map(|page| (&founder, page)).into_iter().chain(bearers.map(|page| (&bearer, page)))
    {
        // The first request counts too, though nothing is warm for it.
        let mut slowest = 0_f64;
        for _ in 0..bench.rounds {
            let began = Instant::now();
            browser.get(path)?;
            slowest = slowest.max(milliseconds(began.elapsed()));
        }
        table.add(
            Row::new(format!("console, {name}, slowest"), slowest, "ms").target(AtMost(100.0)),
        );
    }
    let (began, mut next) = (Instant::now(), Some(FRUITLESS.to_owned()));
    while let Some(path) = next {
        let page = founder.get(&path)?;
        let link = page
            .split_once("id=\"older\" href=\"/console")
            .and_then(|(_, rest)| rest.split_once('"'));
        next = link.map(|(path, _)| path.replace("&amp;", "&"));
    }
    table.add(Row::new("console, a search of all of it", milliseconds(began.elapsed()), "ms"));
    Ok(())
}

impl Browser {
    fn open(project: &Project, more: &[&str]) -> Result<Self> {
        let mut console = project.command(&[&["console", "--port", "0"], more].concat()).start()?;
        let link = console.first_line()?;
        let (origin, secret) =
            link.split_once("/console/enter#").context("the console printed no link")?;
        let agent: Agent = Agent::config_builder().proxy(None).build().into();
        let entering = agent.post(format!("{origin}/console/enter")).header("origin", origin);
        let entered = entering.send(serde_json::json!({ "secret": secret }).to_string())?;
        let cookie =
            entered.headers().get("set-cookie").context("the link did not work")?.to_str()?;
        let cookie = cookie.split(';').next().unwrap_or_default().into();
        Ok(Self { agent, origin: origin.into(), cookie, _console: console })
    }

    fn get(&self, path: &str) -> Result<String> {
        let request = self.agent.get(format!("{}/console{path}", self.origin));
        Ok(request.header("cookie", &self.cookie).call()?.body_mut().read_to_string()?)
    }
}
