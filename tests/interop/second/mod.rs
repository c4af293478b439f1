//! The verifier in `verifier/` against ours. `agree.py` has the test.

use crate::harness::BINARY;
use crate::tools;

#[test]
fn the_second_verifier_agrees_on_good_and_doctored_exports() {
    let repository = env!("CARGO_MANIFEST_DIR");
    let mut python = tools::verifier_python();
    python.args(["-B", "tests/interop/second/agree.py"]).current_dir(repository);
    print!("{}", tools::stdout(python.env("LYCHGATE", BINARY).env("PYTHONPATH", repository)));
}
