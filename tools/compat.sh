# The body of `./dev compat`, which sources this file.

# The last release, 0.2.0. What it stored, its running workers and the examples of its docs must work with this version.
RELEASED=a587c64

# Unpacks the release and builds it without optimisation, both only once, and runs it beside this version.
compat() {
  local folder="$TARGET/released/$RELEASED" deno="$PWD/.tools/bin/deno"
  if [ ! -d "$folder/source" ]; then
    git cat-file -e "$RELEASED^{commit}" || { echo "./dev compat needs the git history back to $RELEASED" >&2; exit 2; }
    mkdir -p "$folder/unpacking"
    git archive "$RELEASED" | tar -x -C "$folder/unpacking"
    mv "$folder/unpacking" "$folder/source"
  fi
  (cd "$folder/source" && "$deno" install --frozen --quiet)
  if [ ! -x "$folder/decocast" ]; then
    (cd "$folder/source" &&
      cargo build --locked --bin decocast --target-dir ../build --config 'profile.dev.package."*".opt-level=0')
    mv "$folder/build/debug/decocast" "$folder/decocast"
    rm -rf "$folder/build"
  fi
  xtask compat "$folder/source" "$folder/decocast"
}
