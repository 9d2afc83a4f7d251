//! Which paths the runtime cannot make a route of.
//!
//! The runtime compiles a route's path and query as URL patterns, each time that a request gets as far as that route.
//! A pattern that does not compile fails all of those requests, whichever page they are for.

use std::collections::HashSet;

/// True only if `route` surely does not compile. Escapes, braces and regular expressions are assumed to be valid.
pub fn is_invalid(route: &str) -> bool {
    let route = route.split('#').next().unwrap_or_default();
    let (path, query) = route.split_once('?').unwrap_or((route, ""));
    !path.starts_with("//") && [path, query.trim_start_matches('?')].into_iter().any(is_invalid_part)
}

fn is_invalid_part(part: &str) -> bool {
    let (mut rest, mut names, mut takes_modifier) = (part.as_bytes(), HashSet::new(), false);
    while let [first, after @ ..] = rest {
        (rest, takes_modifier) = match *first {
            b'\\' | b'{' => return false,
            b'+' | b'?' if !takes_modifier => return true,
            b':' => {
                let length = after.iter().take_while(|it| it.is_ascii_alphanumeric() || b"_$".contains(it)).count();
                let (name, after) = after.split_at(length);
                if name.first().is_none_or(u8::is_ascii_digit) || !names.insert(name) {
                    return true;
                }
                (after, true)
            }
            b'(' => match after.iter().position(|byte| b"()".contains(byte)).map(|end| after.split_at(end)) {
                None | Some(([], [b')', ..])) => return true,
                Some((group, [b')', after @ ..])) if !group.contains(&b'\\') => (after, true),
                Some(_) => return false,
            },
            other => (after, other == b'*'),
        };
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_runtime_cannot_compile_is_invalid() {
        for route in ["/kit/+", "/c++", "/s?q=red+shoes", "/10:00", "/sale(", "/a()", "/:a/:a", "/:é", "/a?to=http://b"]
        {
            assert!(is_invalid(route), "{route}");
        }
        let patterns = ["/*", "/:slug/p", "/:rest+", "/:locale?", "/x/*+", r"/:id(\d+)", "/(a|b)+", "/:a?a=:a"];
        for route in patterns.into_iter().chain(["/", "/promoção (1)", "/a)", "/a{b", "/s?q=a&map=c,c", "/a#b+c"]) {
            assert!(!is_invalid(route), "{route}");
        }
    }
}
