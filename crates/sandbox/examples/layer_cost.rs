//! Times what layers add to a launch, to removing folders, and to writing files.

use std::error::Error;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use lychgate_sandbox::{
    Layout, Overlay, Sandbox, Spec, Staged, Stdio, enter_if_child, start, view,
};

type Outcome<T> = Result<T, Box<dyn Error>>;

const LAUNCHES: usize = 100;
const JOBS: usize = 7;

/// Each job's name, what prepares it, and what is timed.
const WORK: [(&str, &str, &str); 3] = [
    ("remove 10,000 folders", "seq 10000 | xargs mkdir", "rm -rf ./*"),
    ("write 10,000 files of 4 KiB", ":", "head -c 40000K /dev/zero | split -a 4 -b 4K"),
    ("write one file of 256 MiB", ":", "head -c 256M /dev/zero > large"),
];

fn main() -> Outcome<()> {
    enter_if_child();
    let folder = tempfile::tempdir()?;
    let root = folder.path().canonicalize()?;
    let (plain, one, ten) = (layout(&root, 0)?, layout(&root, 1)?, layout(&root, 10)?);
    let live = Layout { staged: None, ..plain.clone() };
    launches(&[("live", &live), ("staged", &plain), ("1 layer", &one), ("10 layers", &ten)])?;
    let lender = launch(&ten, "cat")?;
    launches(&[("10 borrowed layers", &ten)])?;
    drop(lender);

    for (name, prepare, job) in WORK {
        println!("{name}");
        let places =
            [("no layer", &plain, "d"), ("beside one", &one, "d"), ("in one", &one, "0/d")];
        compare(
            &places.map(|(name, layout, place)| (name, (layout, place))),
            JOBS,
            |(layout, place)| {
                let sandbox = launch(
                    layout,
                    &format!(
                        "mkdir {place}; cd {place}; {prepare}; began=$(date +%s%N); {job}
                     echo $(($(date +%s%N) - began)); cd ..; rm -r d"
                    ),
                )?;
                let printed = io::read_to_string(File::from(sandbox.stdout.ok_or("no output")?))?;
                Ok(Duration::from_nanos(printed.trim().parse()?))
            },
        )?;
    }
    Ok(())
}

fn layout(root: &Path, layers: usize) -> Outcome<Layout> {
    let made = |path: String| fs::create_dir_all(root.join(&path)).map(|()| root.join(path));
    let (workspace, private_home) = (made("work".into())?, made("home".into())?);
    let copies = [(workspace.clone(), made("copy".into())?)].into();
    let mut staged = Staged { copies, ..Staged::default() };
    for n in 0..layers {
        let [real, point, store] = ["work", "copy", "stores"].map(|top| made(format!("{top}/{n}")));
        staged.layers.push(Overlay { real: real?, point: point?, store: store? });
    }
    Ok(Layout { workspace, private_home, staged: Some(staged), ..Layout::default() })
}

fn launch(layout: &Layout, script: &str) -> Outcome<Sandbox> {
    let view = view(layout)?;
    Ok(start(Spec {
        command: ["sh", "-ec", script].map(Into::into).into(),
        folder: layout.workspace.clone(),
        env: view.env,
        mounts: view.mounts,
        listen: Vec::new(),
        processes_max: 64,
        stdio: Stdio::Piped { stderr: tempfile::tempfile()? },
    })?)
}

fn launches(layouts: &[(&str, &Layout)]) -> Outcome<()> {
    println!("launch");
    compare(layouts, LAUNCHES, |layout| {
        // Lets the kernel finish taking the last namespaces apart, as it would between real runs.
        std::thread::sleep(Duration::from_millis(20));
        let began = Instant::now();
        launch(layout, ":")?.handle.wait()?;
        Ok(began.elapsed())
    })
}

/// The cases take turns, so that other load on the machine falls on all alike.
fn compare<T>(
    cases: &[(&str, T)],
    runs: usize,
    time: impl Fn(&T) -> Outcome<Duration>,
) -> Outcome<()> {
    let mut times = vec![Vec::new(); cases.len()];
    for _ in 0..runs {
        for ((_, case), times) in cases.iter().zip(&mut times) {
            times.push(time(case)?);
        }
    }
    for ((name, _), mut times) in cases.iter().zip(times) {
        times.sort();
        if let (Some(best), Some(median)) = (times.first(), times.get(runs / 2)) {
            println!("  {name:20} median {median:.1?}  best {best:.1?}");
        }
    }
    Ok(())
}
