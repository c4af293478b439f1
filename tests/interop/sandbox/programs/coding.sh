# Ordinary coding work, in a new repository. Each step prints a line for the test to check.
set -eu
printf '%s\n' node_modules .venv target widget > .gitignore

git clone --quiet https://github.com/acme/widget.git
git -C widget pull --quiet
cat widget/README
gh pr view 7 --repo acme/widget | grep '^title:'

echo 'registry=https://npm.test' > .npmrc
echo '{ "scripts": { "test": "node --print \"require(process.argv[1]).origin\" @acme/notes" } }' \
  > package.json
npm install @acme/notes >&2
npm test --silent

printf '%s\n' '--index-url https://python.test/simple' acme-notes > requirements.txt
python3 -m venv .venv
.venv/bin/pip install --requirement requirements.txt >&2
.venv/bin/python -B -c 'import acme_notes; print(acme_notes.ORIGIN)'

cargo new --vcs none tool
cd tool
mkdir .cargo
echo 'registries.acme.index = "sparse+https://cargo.test/"' > .cargo/config.toml
cargo add --registry acme acme-notes
echo 'fn main() { println!("{}", acme_notes::ORIGIN) }' > src/main.rs
cargo run
cd ..

git switch --quiet --create work
git add .
git commit --quiet --message 'Use the notes'
echo dist >> .gitignore
git stash --quiet
git stash pop --quiet
git commit --quiet --all --amend --no-edit
git log --format='%an: %s'
git status --short
