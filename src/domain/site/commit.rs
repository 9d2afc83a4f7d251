//! Whether two commits are the same. A commit is free text: a whole SHA, a short one, or a branch.

/// Git's own shortest abbreviation.
const SHORTEST_SHA: usize = 7;

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_sha(text: &str) -> bool {
    text.len() >= SHORTEST_SHA && is_hex(text)
}

/// Whether `commit` is a branch name, which can stand for other content from one day to the next.
pub fn is_branch(commit: &str) -> bool {
    !is_hex(commit)
}

/// Two SHAs match by prefix and in any case. All else must be equal.
pub fn same(a: &str, b: &str) -> bool {
    if is_sha(a) && is_sha(b) { a.bytes().zip(b.bytes()).all(|(a, b)| a.eq_ignore_ascii_case(&b)) } else { a == b }
}

/// Whether a Decofile that names `named` stands for an event of `commit`. `None` when the two cannot be compared:
/// one has no commit, or the Decofile follows a branch, which may be at any SHA.
pub fn matches(named: Option<&str>, commit: &str) -> Option<bool> {
    let named = named?;
    let against_branch = is_sha(commit) && is_branch(named);
    (!commit.is_empty() && !against_branch).then(|| same(named, commit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shas_match_by_prefix_and_a_branch_names_none() {
        for (named, commit, expected) in [
            ("9f2c1ab4e0", "9F2C1AB", Some(true)),
            ("9f2c1ab", "9f2c1ab4e0", Some(true)),
            ("9f2c1ab4e0", "9f2c1ac", Some(false)),
            ("9f2c1ab4e0", "9f2c1a", Some(false)),
            ("9f2c", "9f2c1ab", Some(false)),
            ("main", "9f2c1ab", None),
            ("main", "main", Some(true)),
            ("main", "Main", Some(false)),
            ("9f2c1ab", "main", Some(false)),
            ("9f2c1ab", "", None),
        ] {
            assert_eq!(matches(Some(named), commit), expected, "{named} {commit}");
        }
    }
}
