//! Times `view`, `start` and `wait` for `true`, with the current folder as the workspace.

use std::error::Error;
use std::time::{Duration, Instant};

use lychgate_sandbox::{Layout, Spec, Stdio, enter_if_child, start, view};

const RUNS: usize = 200;

fn main() -> Result<(), Box<dyn Error>> {
    enter_if_child();
    let home = tempfile::tempdir()?;
    let folder = std::env::current_dir()?;
    let layout = Layout {
        workspace: folder.clone(),
        private_home: home.path().to_owned(),
        ..Layout::default()
    };
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let began = Instant::now();
        let view = view(&layout)?;
        let viewed = began.elapsed();
        let sandbox = start(Spec {
            command: vec!["true".into()],
            folder: folder.clone(),
            env: view.env,
            mounts: view.mounts,
            listen: vec!["127.0.0.1:443".parse()?],
            processes_max: 64,
            stdio: Stdio::Inherit,
        })?;
        let started = began.elapsed();
        sandbox.handle.wait()?;
        runs.push([viewed, started - viewed, began.elapsed() - started, began.elapsed()]);
        // Lets the kernel finish taking the last namespaces apart, as it would between real runs.
        std::thread::sleep(Duration::from_millis(20));
    }
    for (step, name) in ["view", "start", "wait", "all"].into_iter().enumerate() {
        let mut times = Vec::from_iter(runs.iter().filter_map(|run| run.get(step)));
        times.sort();
        if let (Some(median), Some(slow)) = (times.get(RUNS / 2), times.get(RUNS * 95 / 100)) {
            println!("{name:5}  median {median:.2?}  p95 {slow:.2?}");
        }
    }
    Ok(())
}
