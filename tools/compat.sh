# The body of `./dev compat`, which sources this file.

# The release that stored data, callers and mixed pools must stay compatible with.
RELEASED=ae433ca

# Builds the release once, without optimisation, and runs it beside this version.
compat() {
  local folder="$TARGET/released/$RELEASED" deno="$PWD/.tools/bin/deno"
  if [ ! -x "$folder/decocast" ]; then
    git cat-file -e "$RELEASED^{commit}" || { echo "./dev compat needs the git history back to $RELEASED" >&2; exit 2; }
    mkdir -p "$folder/source"
    git archive "$RELEASED" | tar -x -C "$folder/source"
    # Empty workspaces keep cargo and Deno from taking the release for a part of this one.
    grep -q '^\[workspace\]' "$folder/source/Cargo.toml" || echo '[workspace]' >>"$folder/source/Cargo.toml"
    git show "$RELEASED:deno.json" |
      python3 -c 'import json, sys; print(json.dumps({"workspace": []} | json.load(sys.stdin)))' >"$folder/source/deno.json"
    (cd "$folder/source" && "$deno" install --frozen --quiet &&
      cargo build --locked --target-dir ../build --config 'profile.dev.package."*".opt-level=0')
    mv "$folder/build/debug/decocast" "$folder/decocast"
    rm -rf "$folder/build"
  fi
  xtask compat "$folder/source" "$folder/decocast"
}
